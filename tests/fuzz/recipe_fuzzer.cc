#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "rules/syntax/recipe.h"
#include "tests/fuzz/exercise.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace regraft;
  // Each recipe that the input uses is what follows its first form feed.
  const std::string input = fuzz_input(data, size);
  const size_t cut = std::min(input.find('\f'), size);
  const ReadText read_text = [&](const Path& path) {
    const std::string text =
        path == "migrate.yaml" ? input.substr(0, cut) : input.substr(std::min(cut + 1, size));
    return std::make_shared<const TextFile>(
        TextFile{path.string(), decode_text(text, path.string())});
  };
  std::shared_ptr<const TextFile> file;
  try {
    file = read_text("migrate.yaml");
  } catch (const BadInput&) {
    return 0;
  }
  Diagnostics diagnostics;
  const bool parsed = parse_recipe(file, read_text, diagnostics) != nullptr;
  if (parsed == has_errors(diagnostics)) std::abort();
  return 0;
}
