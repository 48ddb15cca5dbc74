#pragma once

#include <optional>
#include <vector>

#include "engine/execute/findings.h"
#include "engine/execute/schedule.h"
#include "engine/platform/open_file.h"

namespace regraft {

// Shared values take this much memory in all. Those that do not fit go to temporary files.
inline constexpr int64_t kSharedMemoryBytes = int64_t{8} << 20;

// Holds a run's shared values, each from the start of its pass to the end of its last reader's.
// As a sink, it takes a value's index for a tensor's.
class SharedValues : public Sink {
 public:
  explicit SharedValues(std::span<const SharedValue> values);

  // The caller must hold one lock around these five.
  bool fits_in_memory(int32_t index) const;
  void begin(int32_t index);
  void finish(int32_t index, ValueProblems findings);
  bool is_finished(int32_t index) const { return slots_[index].findings.has_value(); }
  void release(int32_t index);  // For one reader.

  std::byte* memory_for(const Part& part) override;
  void write(const Part& part, const Node& value, const Box& box, const std::byte* values) override;
  // Fills `out` with a box of a finished value. Returns what was found in computing that value.
  ValueProblems read(int32_t index, const Box& box, std::byte* out) const;

 private:
  struct Slot {
    SharedValue shared;
    std::vector<std::byte> memory{};
    std::optional<OpenFile> file{};
    std::optional<ValueProblems> findings{};
  };

  std::vector<Slot> slots_;
  int64_t used_bytes_ = 0;
};

}  // namespace regraft
