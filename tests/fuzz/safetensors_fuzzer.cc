#include "engine/formats/safetensors/safetensors.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  exercise_file(fuzz_input(data, size), is_safetensors);
  return 0;
}
