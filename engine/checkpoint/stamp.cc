#include "engine/checkpoint/stamp.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/core/errors.h"
#include "engine/core/json.h"

namespace regraft {
namespace {

constexpr std::array<std::string_view, 5> kHowNames = {"", "alone", "chain", "declared",
                                                       "declared"};

}  // namespace

std::string stamp_json(const Stamp& stamp) {
  Json recipes = Json::array();
  for (const AppliedRecipe& applied : stamp.recipes) {
    const Json params =
        applied.params.empty() ? Json::object() : parse_json(applied.params, applied.recipe);
    recipes.push_back({{"recipe", applied.recipe}, {"params", params}, {"hash", applied.hash}});
    if (applied.how != AppliedRecipe::How::unrecorded)
      recipes.back()["applied"] = kHowNames[static_cast<size_t>(applied.how)];
    if (!applied.chain.empty()) recipes.back()["chain"] = applied.chain;
  }
  Json whole = {{"version", 1}, {"recipes", recipes}};
  if (stamp.is_at_start) whole["at-start"] = true;
  return dump_json(whole);
}

Stamp parse_stamp(std::string_view json, const std::string& path) {
  const Json parsed = parse_json(json, "the stamp of " + path);
  const auto require = [&](const Json& object, const char* key,
                           bool (Json::*is_right)() const noexcept) {
    if (!object.contains(key) || !(object[key].*is_right)()) {
      throw BadInput(fmt::format("{} has a damaged stamp: `{}` is absent or wrong", path, key),
                     "loading the checkpoint and saving it again from Python removes the stamp");
    }
    return object[key];
  };
  if (require(parsed, "version", &Json::is_number_integer) != 1) {
    throw BadInput(path + " was stamped by a later version of Regraft", "upgrade Regraft");
  }
  Stamp stamp{.is_at_start = parsed.value("at-start", Json()) == true};
  for (const Json& applied : require(parsed, "recipes", &Json::is_array)) {
    stamp.recipes.push_back(
        {.recipe = require(applied, "recipe", &Json::is_string).get<std::string>(),
         .params = dump_json(require(applied, "params", &Json::is_object)),
         .hash = require(applied, "hash", &Json::is_string).get<std::string>()});
    if (applied.contains("chain"))
      stamp.recipes.back().chain = require(applied, "chain", &Json::is_string).get<std::string>();
    const auto* how = std::ranges::find(
        kHowNames, applied.contains("applied")
                       ? require(applied, "applied", &Json::is_string).get<std::string>()
                       : "");
    if (how != kHowNames.end())
      stamp.recipes.back().how = static_cast<AppliedRecipe::How>(how - kHowNames.begin());
  }
  return stamp;
}

}  // namespace regraft
