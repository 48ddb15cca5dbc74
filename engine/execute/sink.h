#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "engine/checkpoint/boxes.h"
#include "engine/plan/expr.h"

namespace regraft {

// What a run is asked for: one of a plan's tensors, or a box of it.
struct Part {
  TensorId tensor = 0;
  std::optional<Box> box{};
};

// Receives the values of parts, and puts them in files or in memory. Called from many threads.
class Sink {
 public:
  static constexpr int64_t kPageBytes = 4096;

  virtual ~Sink() = default;
  // Whether the sink has the part already, so that it need not be computed.
  virtual bool has(const Part& /*part*/) const { return false; }
  // Dense, row-major memory for the whole part, which is then computed right there. If this is
  // null, the part comes through `write`.
  virtual std::byte* memory_for(const Part& /*part*/) { return nullptr; }
  // Receives a box of the part, dense and little-endian. `value` has the part's elements in their
  // order, perhaps in another shape, and the box is one of that. Each element arrives once.
  virtual void write(const Part& part, const Node& value, const Box& box,
                     const std::byte* values) = 0;
  // The part's offset in its file. For direct I/O, the bytes passed to `write` have addresses
  // that match their file offsets modulo kPageBytes, as far as element alignment allows.
  virtual int64_t file_offset_bytes(const Part& /*part*/) const { return 0; }
};

// Calls visit(offset in the part, bytes) for each contiguous run of what `Sink::write` is given.
template <class Visit>
void for_each_byte_run(const Node& value, const Box& box, const std::byte* values, Visit visit) {
  const int64_t width = size_bytes(value.dtype);
  for_each_run(value.shape, box, [&](int64_t first, int64_t count) {
    visit(first * width, std::span(values, count * width));
    values += count * width;
  });
}

}  // namespace regraft
