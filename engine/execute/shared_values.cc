#include "engine/execute/shared_values.h"

#include "engine/checkpoint/stored.h"
#include "engine/checkpoint/strided_copy.h"
#include "engine/core/errors.h"

namespace regraft {

SharedValues::SharedValues(std::span<const SharedValue> values) {
  slots_.reserve(values.size());
  for (const SharedValue& value : values) slots_.push_back({value});
}

bool SharedValues::fits_in_memory(int32_t index) const {
  return used_bytes_ + value_bytes(*slots_[index].shared.value) <= kSharedMemoryBytes;
}

void SharedValues::begin(int32_t index) {
  Slot& slot = slots_[index];
  const int64_t size_bytes = value_bytes(*slot.shared.value);
  if (fits_in_memory(index) || size_bytes <= kPageBytes) {
    slot.memory.resize(size_bytes);
    used_bytes_ += size_bytes;
  } else {
    slot.file = OpenFile::open_temporary("an intermediate tensor");
  }
}

void SharedValues::finish(int32_t index, ValueProblems findings) {
  slots_[index].findings = std::move(findings);
}

void SharedValues::release(int32_t index) {
  Slot& slot = slots_[index];
  if (--slot.shared.readers > 0) return;
  used_bytes_ -= std::ssize(std::exchange(slot.memory, {}));
  slot.file.reset();
}

std::byte* SharedValues::memory_for(const Part& part) {
  Slot& slot = slots_[part.tensor];
  return slot.file ? nullptr : slot.memory.data();
}

void SharedValues::write(const Part& part, const Node& value, const Box& box,
                         const std::byte* values) {
  for_each_byte_run(value, box, values,
                    [&](int64_t offset_bytes, std::span<const std::byte> bytes) {
                      slots_[part.tensor].file->write(offset_bytes, bytes);
                    });
}

ValueProblems SharedValues::read(int32_t index, const Box& box, std::byte* out) const {
  const Slot& slot = slots_[index];
  const Node& value = *slot.shared.value;
  const int64_t width = size_bytes(value.dtype);
  const Shape out_strides = dense_strides(box.size, width);
  if (slot.file) {
    const auto read_ranges = [&](std::span<const ReadRange> ranges) {
      for (const ReadRange& range : ranges) {
        if (!slot.file->read(range.offset_bytes, range.out))
          throw OutsideFailure(slot.file->path().string() + " was cut short");
      }
    };
    const Chunk whole{.box = whole_box(value.shape), .strides = row_major_strides(value.shape)};
    read_chunk(whole, 0, value.dtype, box, read_ranges, out, out_strides);
  } else {
    const Shape strides = dense_strides(value.shape, width);
    strided_copy(box.size, width, slot.memory.data() + offset_of(box.start, strides), strides, out,
                 out_strides);
  }
  ValueProblems findings = *slot.findings;
  const double share = static_cast<double>(element_count(box.size)) /
                       static_cast<double>(element_count(value.shape));
  findings.nonzero_count *= share;
  findings.zeroed_count *= share;
  return findings;
}

}  // namespace regraft
