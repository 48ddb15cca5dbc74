
#include <doctest/doctest.h>

#include <cstdlib>

#include "engine/formats/formats.h"
#include "engine/storage/storage.h"
#include "rules/parse/recipe.h"

namespace regraft {
namespace {

TEST_CASE("the committed schema is the one that the parser's tables give") {
  const Path path = Path(REGRAFT_SOURCE_DIR) / "schemas/recipe.schema.json";
  const std::string text = dump_json(recipe_schema(writable_formats()), 1) + "\n";
  if (std::getenv("REGRAFT_WRITE_SCHEMA")) write_small_file(path, text);
  const bool is_current = read_text_file(path)->text == text;
  CHECK_MESSAGE(is_current, "run this test with REGRAFT_WRITE_SCHEMA=1 to write it anew");
}

}  // namespace
}  // namespace regraft
