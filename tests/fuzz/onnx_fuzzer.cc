#include "engine/formats/onnx/onnx.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  regraft::exercise_file(regraft::fuzz_input(data, size), regraft::is_onnx);
  return 0;
}
