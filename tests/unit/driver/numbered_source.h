#pragma once

#include <bit>
#include <cstring>

#include "engine/checkpoint/boxes.h"
#include "engine/formats/formats.h"

namespace regraft::testing {

// A description, given values. Its elements are numbered: the weights first, in their order, and
// then the entries. A float32 is its number. Any other dtype has bits that are scrambled from it.
class NumberedSource : public Source {
 public:
  // Moves `next_number` past the numbers that it takes.
  NumberedSource(std::string description, int64_t& next_number)
      : checkpoint_(open_checkpoint(probe_file(memory_input("numbers", std::move(description))))
                        .checkpoint) {
    checkpoint_.has_data = true;
    for (const TensorInfo& tensor : checkpoint_.tensors) {
      first_numbers_.push_back(next_number);
      next_number += element_count(tensor.shape);
    }
  }

  const Checkpoint& checkpoint() const override { return checkpoint_; }

  void read(TensorId id, const Box& box, std::byte* out) const override {
    const TensorInfo& tensor = checkpoint_.tensors[id];
    const int64_t element_bytes = size_bytes(tensor.dtype);
    for_each_run(tensor.shape, box, [&](int64_t first, int64_t count) {
      for (int64_t index = first; index < first + count; ++index, out += element_bytes) {
        const uint64_t bits = bits_of(first_numbers_[id] + index, tensor.dtype);
        std::memcpy(out, &bits, element_bytes);
      }
    });
  }

 private:
  static uint64_t bits_of(int64_t number, DType dtype) {
    if (dtype == DType::float32) return std::bit_cast<uint32_t>(static_cast<float>(number));
    return static_cast<uint64_t>(number) * 0x9e3779b97f4a7c15;
  }

  Checkpoint checkpoint_;
  std::vector<int64_t> first_numbers_;
};

}  // namespace regraft::testing
