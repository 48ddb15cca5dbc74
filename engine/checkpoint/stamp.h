#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// The key of a stamp's copy among the top-level entries, in safetensors metadata, or in a config.
inline constexpr const char* kStampKey = "regraft";

struct AppliedRecipe {
  enum class How : uint8_t {
    unrecorded,  // In a stamp of the first release.
    alone,
    in_chain,
    declared,  // A step that the checkpoint was said or found to have, with unknown params.
    assumed,   // The same, but by this run. It is written as `declared`.
  };
  std::string recipe;  // The file's name, with no folder.
  std::string params;  // A JSON object, as dump_json gives it on one line.
  std::string hash;
  How how = How::unrecorded;
  std::string chain{};  // The name of its folder, if it is a step.
  bool operator==(const AppliedRecipe&) const = default;
};

struct Stamp {
  std::vector<AppliedRecipe> recipes{};  // Oldest first.
  bool is_at_start = false;  // It is known to have no step of its chain, which no list can say.

  bool empty() const { return recipes.empty() && !is_at_start; }
  bool operator==(const Stamp&) const = default;
};

// {"version": 1, "recipes": [{"recipe", "params", "hash", "applied", "chain"}], "at-start": true}
std::string stamp_json(const Stamp& stamp);
// Throws BadInput, naming `path`.
Stamp parse_stamp(std::string_view json, const std::string& path);
// Other text under kStampKey is the user's own.
inline bool looks_like_stamp(std::string_view text) { return text.starts_with(R"({"version")"); }

}  // namespace regraft
