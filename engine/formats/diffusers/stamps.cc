#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/diffusers.h"
#include "engine/core/text.h"
#include "engine/formats/diffusers/diffusers.h"

namespace regraft {
namespace {

// A recipe that was applied twice is listed twice, and goes once for each time in `others`.
Stamp without_recipes(Stamp stamp, const Stamp& others) {
  for (const AppliedRecipe& other : others.recipes) {
    const auto same = std::ranges::find_if(stamp.recipes, [&](const AppliedRecipe& each) {
      return each.hash == other.hash && each.params == other.params;
    });
    if (same != stamp.recipes.end()) stamp.recipes.erase(same);
  }
  return stamp;
}

}  // namespace

void join_stamps(Checkpoint& pipeline, const std::vector<std::pair<std::string, Stamp>>& stamps) {
  Stamp& whole = pipeline.stamp;
  // The longest has the true order of most.
  whole = std::ranges::max(stamps, {}, [](const auto& each) {
            return std::pair(each.second.recipes.size(), each.second.is_at_start);
          }).second;
  for (const auto& [component, own] : stamps)
    std::ranges::copy(without_recipes(own, whole).recipes, std::back_inserter(whole.recipes));
  for (const auto& [component, own] : stamps) {
    const Stamp lacked = without_recipes({whole.recipes}, own);
    if (lacked.empty()) continue;
    pipeline.format_details[component + "/" + kStampLackedDetail] = stamp_json(lacked);
    std::vector<std::string> names;
    for (const AppliedRecipe& each : lacked.recipes) {
      names.push_back(each.recipe);
      // At different steps of one chain, they are like shards that do not fit together.
      if (!each.chain.empty() && std::ranges::count(own.recipes, each.chain, &AppliedRecipe::chain))
        pipeline.other_stamps.push_back(own);
    }
    pipeline.notes.push_back(
        fmt::format("unlike another component, {} has not had {}", component, list_text(names)));
  }
}

Stamp stamp_of_component(Stamp whole, const Checkpoint& component) {
  const auto lacked = component.format_details.find(kStampLackedDetail);
  if (lacked == component.format_details.end()) return whole;
  return without_recipes(std::move(whole), parse_stamp(lacked->second, component.path.string()));
}

}  // namespace regraft
