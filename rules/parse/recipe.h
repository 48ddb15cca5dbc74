#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/core/json.h"
#include "engine/storage/storage.h"
#include "rules/actions/action.h"
#include "rules/library/library.h"
#include "rules/syntax/arguments.h"

namespace regraft {

struct Recipe;

// Has actions, or the lines of a rename table, or a recipe that it uses.
struct Rule {
  Span span;
  Arguments keys;
  std::vector<ActionCall> actions{};
  std::vector<Rule> lines{};
  std::shared_ptr<const Recipe> used{};
  std::vector<std::pair<std::string, TemplatedValue>> with{};
};

struct Param {
  std::string name;
  Span span;
  TemplatedValue fallback;  // Null if a value must be given.
  Json choices{};           // A list, or null if any value will do.

  bool admits(const Json& value) const {
    return choices.is_null() || std::find(choices.begin(), choices.end(), value) != choices.end();
  }
};

struct Input {
  std::string name;
  Arguments keys;
  Location folder;  // Of the recipe that declares it.
};

struct Recipe {
  std::shared_ptr<const TextFile> file;
  std::string name;  // The file's name with no folder, or the library set's.
  Location folder;
  bool is_library_set = false;
  std::string hash;        // For the stamp.
  int64_t rule_count = 0;  // With those that it uses.

  Arguments keys;
  std::vector<Param> params;
  Arguments source;
  std::vector<Arguments> follow;
  std::vector<Input> inputs;  // With those of the recipes that it uses.
  Arguments target;
  Arguments output;
  std::vector<Arguments> checks;
  std::vector<Rule> rules;

  bool is_identity = false;  // See identity_after.

  // Under `replaces`.
  std::vector<std::string> earlier_hashes() const;
  // Whether a stamp with this hash has this recipe.
  bool has_form(const std::string& other_hash) const;
  const Param* param(std::string_view param_name) const;
  std::vector<std::string> param_names() const;
};

// What the parser needs from the driver.
class RecipeLoader {
 public:
  virtual ~RecipeLoader() = default;
  // Throws BadInput.
  virtual std::shared_ptr<const TextFile> text(const Location& path) = 0;
  virtual std::vector<std::string> output_formats() const = 0;
};

// Reads a recipe and those that it uses. Null if any is invalid, with every mistake in
// `diagnostics`.
std::shared_ptr<const Recipe> parse_recipe(const Location& path, RecipeLoader& loader,
                                           Diagnostics& diagnostics);
std::shared_ptr<const Recipe> parse_library_set(const LibrarySet& set, RecipeLoader& loader,
                                                Diagnostics& diagnostics);

// For a checkpoint that has this step already: it finds what the step has written, and follows what
// the step follows. It has no rules, and its `like`, its own target and its `output` do not apply.
Recipe identity_after(const Recipe& step);

// For live models that stand for source and target: no `source`, `target` or `output` applies.
Recipe without_files(const Recipe& recipe);

// The JSON Schema of recipes, from the tables that the parser reads.
Json recipe_schema(const std::vector<std::string>& output_formats);

}  // namespace regraft
