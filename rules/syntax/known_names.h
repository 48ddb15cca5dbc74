#pragma once

#include <string>
#include <vector>

#include "rules/syntax/arguments.h"

namespace regraft {

// The names that expressions may read at some place in a recipe, so that a misspelt one is found
// without a checkpoint.
class KnownNames {
 public:
  explicit KnownNames(std::vector<std::string> params) : names_(std::move(params)) {}

  KnownNames plus(const std::vector<std::string>& more) const;
  KnownNames with_source_variables() const;  // config, entries, inputs
  // The selected tensor's names, and the groups that every pattern of `match` has.
  KnownNames plus_tensor(const Argument* match) const;

  void check(const std::vector<std::string>& used, const Span& span,
             Diagnostics& diagnostics) const;
  void check(const Argument& argument, Diagnostics& diagnostics) const;
  void check(const Arguments& arguments, Diagnostics& diagnostics) const;

 private:
  std::vector<std::string> names_;
  bool has_unknown_groups_ = false;
};

// Rejects a reserved or malformed name. `what` is "param", "group" or "variable".
void check_not_reserved(const std::string& name, std::string_view what);

}  // namespace regraft
