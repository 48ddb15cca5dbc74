#include "engine/formats/numpy/npz.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  exercise_file(fuzz_input(data, size),
                [](const Probe& probe) { return is_npy(probe) || is_npz(probe); });
  return 0;
}
