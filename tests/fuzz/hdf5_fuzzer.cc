#include <sstream>

#include "engine/formats/hdf5/hdf5.h"
#include "engine/formats/hdf5/tensors.h"
#include "tests/fuzz/exercise.h"

// libhdf5 runs in another process, which a damaged file may make say anything. So the input stands
// for that process: a line of config.json, the lister's lines, an empty line, and then the file.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  const std::string input = fuzz_input(data, size);
  const size_t end = std::min(input.find("\n\n"), input.size());
  const auto file = memory_input("/nonexistent/input", input.substr(std::min(end + 2, size)));
  exercise([&] {
    is_hdf5(probe_file(file));
    std::istringstream lines(input.substr(0, end));
    const auto next_line = [&](std::string_view) {
      std::string line;
      return std::getline(lines, line) ? std::optional(line) : std::nullopt;
    };
    const Json config = parse_json(next_line("").value_or(""), "config.json");
    const Record whole{.file = file, .name = "its data", .size_bytes = file->size_bytes()};
    return hdf5::checkpoint_of(whole, hdf5::list_contents(whole, next_line), config);
  });
  return 0;
}
