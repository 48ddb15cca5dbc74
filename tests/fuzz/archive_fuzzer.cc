#include "engine/formats/archive/archive.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  exercise_file(fuzz_input(data, size),
                [](const Probe& probe) { return is_tar(probe) || probe.head.starts_with("PK"); });
  return 0;
}
