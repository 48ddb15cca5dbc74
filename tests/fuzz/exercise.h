#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "engine/formats/formats.h"

namespace regraft {

inline std::string fuzz_input(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Opens a checkpoint, and does all that a run would do with it: reads its tensors, describes it and
// lays it out in every format. BadInput is a fine answer. Aborts where a promise is broken.
void exercise(const std::function<StoredCheckpoint()>& open);

// The same for a file in memory, if `recognize` takes it.
void exercise_file(std::string content, bool (*recognize)(const Probe&));

}  // namespace regraft
