#include "engine/formats/gguf/gguf.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  exercise_file(fuzz_input(data, size), is_gguf);
  return 0;
}
