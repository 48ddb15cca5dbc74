#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/transformers.h"
#include "engine/core/errors.h"
#include "rules/sources/sources.h"

namespace regraft {

namespace {

std::optional<std::vector<std::string>> steps_of(const Checkpoint& checkpoint) {
  const Stamp stamp = read_stamp(checkpoint);
  std::vector<std::string> names;
  for (const AppliedRecipe& applied : stamp.recipes) {
    if (!applied.chain.empty()) names.push_back(applied.recipe);
  }
  return stamp.is_at_start || !names.empty() ? std::optional(names) : std::nullopt;
}

}  // namespace

std::optional<std::string> stamp_in_config(const Checkpoint& checkpoint) {
  const Json config = read_config(checkpoint, kConfigFile).value_or(Json());
  const Json copy = config.is_object() ? config.value(kStampKey, Json()) : Json();
  if (!copy.is_string() || !looks_like_stamp(copy.get<std::string>())) return std::nullopt;
  return copy.get<std::string>();
}

std::vector<std::pair<std::string, Stamp>> stamp_copies(const Checkpoint& checkpoint) {
  const std::string path = checkpoint.path.string();
  std::vector<std::pair<std::string, Stamp>> copies = {{"the file itself", checkpoint.stamp}};
  for (const Stamp& other : checkpoint.other_stamps) copies.emplace_back("another shard", other);
  if (const std::optional<ValueId> entry = stamp_entry(checkpoint)) {
    copies.emplace_back("the entry regraft", parse_stamp(*checkpoint.tree.text(*entry), path));
  }
  if (const std::optional<std::string> text = stamp_in_config(checkpoint)) {
    copies.emplace_back(kConfigFile, parse_stamp(*text, path));
  }
  std::erase_if(copies, [](const auto& copy) { return copy.second.empty(); });
  return copies;
}

bool has_steps(const Checkpoint& checkpoint) { return steps_of(checkpoint).has_value(); }

bool has_other_steps(const Checkpoint& one, const Checkpoint& other) {
  return has_steps(one) && has_steps(other) && steps_of(one) != steps_of(other);
}

Stamp read_stamp(const Checkpoint& checkpoint) {
  const auto copies = stamp_copies(checkpoint);
  for (const auto& [place, stamp] : copies) {
    const auto& [first_place, first] = copies.front();
    if (std::ranges::equal(stamp.recipes, first.recipes, {}, &AppliedRecipe::hash,
                           &AppliedRecipe::hash))
      continue;
    throw FatalError(Code::ambiguous_start,
                     fmt::format("{} has one stamp in {}, and another in {}",
                                 checkpoint.path.string(), first_place, place),
                     "run its chain with --at, to name the last step that it has");
  }
  return copies.empty() ? Stamp() : copies.front().second;
}

}  // namespace regraft
