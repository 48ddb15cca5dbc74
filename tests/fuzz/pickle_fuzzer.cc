#include "engine/core/errors.h"
#include "engine/formats/dcp/metadata.h"
#include "engine/formats/torch/torch.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  // The legacy format is bare pickles and data, with no checksum in the way.
  const std::string start = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
  exercise_file(start + fuzz_input(data, size), is_legacy_torch);
  try {
    dcp_metadata_pickle(read_dcp_metadata(*memory_input(".metadata", fuzz_input(data, size))));
  } catch (const BadInput&) {
    return 0;
  }
  return 0;
}
