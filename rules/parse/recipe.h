#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/storage/file_system.h"
#include "rules/syntax/arguments.h"

namespace regraft {

struct Action;
struct Recipe;

struct ActionCall {
  const Action* action = nullptr;
  Span span;  // Of the action's key.
  Arguments arguments;
};

// Has actions, or the lines of a rename table, or a recipe that it uses.
struct Rule {
  Span span;
  Arguments keys;
  std::vector<ActionCall> actions{};
  std::vector<Rule> lines{};
  std::shared_ptr<const Recipe> used{};
  std::vector<std::pair<std::string, Dynamic>> with{};
};

struct Param {
  std::string name;
  Span span;
  Dynamic fallback;  // Null if a value must be given.
};

struct Input {
  std::string name;
  Arguments keys;
  Path folder;  // Of the recipe that declares it.
};

struct Recipe {
  std::shared_ptr<const TextFile> file;
  std::string name;  // The file's name with no folder, or the library set's.
  Path folder;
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

  const Param* param(std::string_view param_name) const;
  std::vector<std::string> param_names() const;
};

using ReadText = std::function<std::shared_ptr<const TextFile>(const Path&)>;

// Reads a recipe and those that it uses. Null if any is invalid, with every mistake in
// `diagnostics`.
std::shared_ptr<const Recipe> parse_recipe(const std::shared_ptr<const TextFile>& file,
                                           const ReadText& read_text, Diagnostics& diagnostics);
// Null too if there is no such set.
std::shared_ptr<const Recipe> parse_library_set(const std::string& name, Diagnostics& diagnostics);

}  // namespace regraft
