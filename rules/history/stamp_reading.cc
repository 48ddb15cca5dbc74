#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rules/history/chain.h"

namespace regraft {
namespace {

using How = AppliedRecipe::How;

// By its name, or else by its content. Two steps may have the same, so one that is taken is not.
std::optional<size_t> step_of(const Program& chain, const AppliedRecipe& applied,
                              const StampReading& so_far) {
  const size_t count = chain.recipes.size();
  const auto named = std::ranges::find(chain.recipes, applied.recipe, &Recipe::name);
  if (named != chain.recipes.end()) return named - chain.recipes.begin();
  for (size_t tried = 0; tried < count; ++tried) {
    const size_t step = (so_far.version.value_or(0) + tried) % count;
    if (!so_far.has[step] && chain.recipes[step]->has_form(applied.hash)) return step;
  }
  return std::nullopt;
}

Diagnostic unknown_step(const AppliedRecipe& applied, const std::string& path, Severity severity) {
  return {
      .severity = severity,
      .code = Code::unknown_step,
      .message = fmt::format("{} has {}{}, which the chain lacks", path,
                             applied.how == How::unrecorded ? "had " : "the step ", applied.recipe),
      .help = fmt::format(
          "if the checkpoint is newer than this checkout, update that; if the step was renamed and "
          "gives the same result, "
          "add `{}` to it; else say where it stands: migrate CHAIN CHECKPOINT --at STEP -o OUTPUT",
          replaces_line(nullptr, applied.hash))};
}

}  // namespace

std::string replaces_line(const Recipe* step, const std::string& earlier_hash) {
  std::vector<std::string> hashes = step ? step->earlier_hashes() : std::vector<std::string>();
  hashes.push_back(earlier_hash);
  return fmt::format("replaces: ['{}']", fmt::join(hashes, "', '"));
}

StampReading read_steps(const Program& chain, const Stamp& stamp, const std::string& path) {
  StampReading reading{.has = std::vector<bool>(chain.recipes.size()),
                       .has_edited = std::vector<bool>(chain.recipes.size()),
                       .is_complete = stamp.is_at_start};
  if (stamp.is_at_start) reading.version = 0;
  const AppliedRecipe* doubtful = nullptr;  // It may or may not be a step of this chain.
  for (AppliedRecipe applied : stamp.recipes) {
    const std::optional<size_t> index = step_of(chain, applied, reading);
    const Recipe* step = index ? chain.recipes[*index].get() : nullptr;
    const bool is_of_a_chain = applied.how == How::in_chain || applied.how == How::declared;
    if (step && !step->has_form(applied.hash)) {
      reading.problems.push_back(
          {.code = Code::changed_recipe,
           .message =
               fmt::format("{} has been edited since it was applied to {}", step->name, path),
           .span = {step->file},
           .help = fmt::format("if it gives the same result, add `{}` to it; else undo the edit, "
                               "and put it in a new step",
                               replaces_line(step, applied.hash))});
      reading.has_edited[*index] = true;
      continue;
    }
    if (step) {
      applied.recipe = step->name;
      applied.hash = step->hash;
      reading.has[*index] = true;
      reading.version = std::max(reading.version.value_or(0), *index + 1);
      reading.is_complete |= is_of_a_chain;
      doubtful = nullptr;
    } else if (is_of_a_chain && reading.version > 0) {
      reading.problems.push_back(unknown_step(applied, path, Severity::error));
      continue;
    } else if (applied.how == How::unrecorded
                   ? reading.version > 0 && !find_library_set(applied.recipe)
                   : applied.chain == chain.chain_name) {
      doubtful = &*std::ranges::find(stamp.recipes, applied);
    }
    reading.stamp.recipes.push_back(std::move(applied));
  }
  if (doubtful) reading.problems.push_back(unknown_step(*doubtful, path, Severity::warning));
  return reading;
}

void assume_steps(const Program& chain, size_t version, StampReading& reading,
                  const std::function<bool(size_t)>& is_assumed) {
  std::vector<AppliedRecipe>& recipes = reading.stamp.recipes;
  auto place = recipes.end();
  for (size_t index = chain.recipes.size(); index-- > 0;) {
    const Recipe& step = *chain.recipes[index];
    if (reading.has[index]) {
      place = std::ranges::find(recipes, step.name, &AppliedRecipe::recipe);
    } else if (index < version && is_assumed(index)) {
      place = recipes.insert(place, {step.name, "{}", step.hash, How::assumed, chain.chain_name});
      reading.has[index] = true;
    }
  }
}

Stamp latest_stamp(const Program& chain) {
  Stamp stamp{.is_at_start = chain.recipes.empty()};
  for (const auto& step : chain.recipes)
    stamp.recipes.push_back({step->name, "{}", step->hash, How::declared, chain.chain_name});
  return stamp;
}

}  // namespace regraft
