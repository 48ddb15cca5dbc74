#include <unistd.h>

#include <fstream>

#include "engine/formats/bytes.h"
#include "engine/formats/tensorflow/table.h"
#include "engine/formats/tensorflow/tensorflow.h"
#include "engine/storage/checksum.h"
#include "tests/fuzz/exercise.h"

namespace regraft {
namespace {

// A folder for the data file that an index needs beside it.
struct Scratch {
  Scratch() { std::filesystem::create_directory(folder); }
  ~Scratch() { std::filesystem::remove_all(folder); }
  Path folder =
      std::filesystem::temp_directory_path() / ("regraft-fuzz-" + std::to_string(getpid()));
};

// Every block has a checksum, which mutation would never get past. So wherever a block's trailer
// is marked by "\0CRC!" or "\1CRC!", the right one is filled in.
std::string with_checksums(std::string index) {
  for (size_t start = 0, mark = 0; (mark = index.find("CRC!", start)) != std::string::npos;
       start = mark + 4) {
    std::string crc;
    append_little_endian(
        crc, mask_crc(checksum(ChecksumKind::crc32c, index.substr(start, mark - start))), 4);
    index.replace(mark, 4, crc);
  }
  return index;
}

}  // namespace
}  // namespace regraft

// The input is an index, "DATA!", and its data file. Without the mark it may be a state file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  static const Scratch scratch;
  const std::string input = fuzz_input(data, size);
  const size_t mark = std::min(input.find("DATA!"), size);
  std::ofstream(scratch.folder / "model.data-00000-of-00001")
      << input.substr(std::min(mark + 5, size));
  const Probe index = probe_file(
      memory_input(scratch.folder / "model.index", with_checksums(input.substr(0, mark))));
  if (is_tensorflow(index)) exercise([&] { return read_tensorflow(index); });
  return 0;
}
