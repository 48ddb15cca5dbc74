#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace regraft {

struct AppliedRecipe {
  std::string recipe;  // The file's name, with no folder.
  std::string params;  // A JSON object, as dump_json gives it on one line.
  std::string hash;
  bool operator==(const AppliedRecipe&) const = default;
};
// Oldest first.
using Stamp = std::vector<AppliedRecipe>;

// {"version": 1, "recipes": [{"recipe", "params", "hash"}]}
std::string stamp_json(const Stamp& stamp);
// Throws BadInput, naming `path`.
Stamp parse_stamp(std::string_view json, const std::string& path);

}  // namespace regraft
