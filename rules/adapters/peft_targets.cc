// The keys of adapter_config.json that name modules.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "engine/core/text.h"
#include "rules/adapters/peft_layout.h"

namespace regraft {
namespace {

using Paths = std::set<std::string>;

// The name, and each end of it that follows a dot, from the shortest on.
std::vector<std::string> endings_of(const std::string& name) {
  std::vector<std::string> endings = {name};
  for (size_t dot = 0; (dot = name.find('.', dot + 1)) != std::string::npos;)
    endings.push_back(name.substr(dot + 1));
  std::ranges::reverse(endings);
  return endings;
}

// PEFT picks every name that ends in one that is listed. These are the shortest that pick `wanted`
// and no other of `all`. A name that is the end of an unwanted one gets a ^ in front.
Paths shortest_endings(const Paths& wanted, const Paths& all, size_t least_parts = 1) {
  Paths taken;
  for (const std::string& name : all) {
    if (wanted.contains(name)) continue;
    for (std::string& ending : endings_of(name)) taken.insert(std::move(ending));
  }
  Paths chosen;
  for (const std::string& name : wanted) {
    const std::vector<std::string> endings = endings_of(name);
    const auto found = std::find_if(
        endings.begin() + static_cast<ptrdiff_t>(std::min(least_parts, endings.size())) - 1,
        endings.end(), [&](const std::string& ending) {
          return !taken.contains(ending) && (!is_digit(ending[0]) || ending == name);
        });
    chosen.insert(found == endings.end() ? '^' + name : *found);
  }
  return chosen;
}

bool has_anchor(const Paths& names) {
  return std::ranges::any_of(names, [](const std::string& name) { return name.starts_with('^'); });
}

// A key that PEFT would take as unset is not added, since older releases do not know all.
void set_key(Json& settings, const char* key, Json value) {
  if (!value.empty() || settings.contains(key)) settings[key] = std::move(value);
}

void set_list(Json& settings, const char* key, const Paths& names) {
  if (has_anchor(names))
    refuse_adapter(fmt::format("{} cannot pick just {}, since another name ends in it", key,
                               fmt::join(names, ", ")));
  set_key(settings, key, names.empty() ? Json() : Json(names));
}

// The commonest value goes under `key`, and the others under `pattern_key`.
void set_numbers(Json& settings, const char* key, const char* pattern_key,
                 const std::map<Json, Paths>& layers, const Paths& all) {
  const Json commonest = std::ranges::max_element(layers, {}, [](const auto& each) {
                           return each.second.size();
                         })->first;
  Json patterns = Json::object();
  for (const auto& [value, names] : layers) {
    for (const std::string& ending : value == commonest ? Paths() : shortest_endings(names, all))
      patterns[ending] = value;
  }
  settings[key] = commonest;
  set_key(settings, pattern_key, patterns);
}

Json alpha_of(const Lora& lora, bool is_rank_stabilized) {
  const auto rank = static_cast<double>(lora.b->shape.back());
  const double alpha = lora.scale * (is_rank_stabilized ? std::sqrt(rank) : rank);
  const bool is_whole =
      std::abs(alpha) < 1e15 && std::abs(alpha - std::round(alpha)) <= 1e-12 * std::abs(alpha);
  return is_whole ? Json(std::llround(alpha)) : Json(alpha);
}

}  // namespace

void set_peft_targets(const std::vector<NewAdaptation>& model, const Paths& saved_modules,
                      Json& settings) {
  Paths all;  // Of tensors and of modules.
  Paths layers;
  Paths modules;
  Paths parameters;
  std::map<Json, Paths> ranks;
  std::map<Json, Paths> alphas;
  Json tokens;
  bool has_inputs_first = false;
  bool has_experts = false;
  for (const NewAdaptation& each : model) {
    all.insert(each.name);
    for (size_t dot = 0; (dot = each.name.find('.', dot + 1)) != std::string::npos;)
      all.insert(each.name.substr(0, dot));
    has_experts |= is_last_parameter(each.name);
    const std::string target = target_of(each);
    if (each.token_rows) tokens[target] = each.tokens;
    if (!each.lora || is_bias_update(each)) continue;
    layers.insert(target);
    (each.lora->kind == Lora::Kind::parameter ? parameters : modules).insert(target);
    ranks[each.lora->b->shape.back()].insert(target);
    alphas[alpha_of(*each.lora, settings.value("use_rslora", Json()) == true)].insert(target);
    has_inputs_first |= each.lora->kind == Lora::Kind::layer && each.lora->has_inputs_first;
  }
  if (layers.empty())
    refuse_adapter("no layer of the new model gets an update",
                   "check that the recipe keeps the adapted layers");
  set_numbers(settings, "r", "rank_pattern", ranks, layers);
  set_numbers(settings, "lora_alpha", "alpha_pattern", alphas, layers);
  // Beside stacked experts, PEFT takes a bare up_proj for the older name of theirs.
  const Paths targets = shortest_endings(modules, all, has_experts ? 2 : 1);
  settings["target_modules"] =
      has_anchor(targets) ? Json(fmt::format("{}", fmt::join(modules, "|"))) : Json(targets);
  set_list(settings, "target_parameters", shortest_endings(parameters, all, 2));
  set_list(settings, "modules_to_save", shortest_endings(saved_modules, all));
  set_key(settings, "trainable_token_indices", tokens);
  for (const char* key : {"exclude_modules", "layers_pattern", "layers_to_transform"})
    set_key(settings, key, nullptr);
  // PEFT allows neither beside `target_parameters`.
  settings["fan_in_fan_out"] = has_inputs_first && parameters.empty();
  if (!parameters.empty()) settings["lora_dropout"] = 0.0;
}

}  // namespace regraft
