#include "engine/formats/flax/flax.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  regraft::exercise_file(regraft::fuzz_input(data, size), regraft::is_flax);
  return 0;
}
