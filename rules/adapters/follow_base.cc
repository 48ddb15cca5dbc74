// Makes the new adapter's folder.

#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/quantization.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "engine/plan/substitute.h"
#include "rules/adapters/base_follower.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

constexpr const char* kMergeHelp =
    "merge the adapter into the old base with `merge-lora`, and migrate that; or train it anew";

std::vector<Item> items_of(const std::vector<SourceTensor>& origins) {
  std::vector<Item> items;
  for (int i = 0; i < std::ssize(origins); ++i) {
    if (!origins[i].is_input) items.push_back({.tensor = untouched(origins[i], i), .place = {}});
  }
  return items;
}

// The adapter and the base may differ in the first part of their names, and go on to.
std::string own_name(const Adapter& adapter, const std::string& name, Diagnostics& diagnostics) {
  const std::string top = name.substr(0, name.find('.'));
  if (adapter.own_prefix == adapter.base_prefix || is_output_head(name)) return name;
  if (name.starts_with(adapter.base_prefix) && adapter.base.modules.contains(top))
    return adapter.own_prefix + name.substr(adapter.base_prefix.size());
  if (top + '.' == adapter.own_prefix) return name;
  diagnostics.push_back(
      {Severity::warning,
       Code::adapter,
       fmt::format("only {} names start with {}, and the rules change that part of {}",
                   adapter.own_prefix.empty() ? "the base's" : "the adapter's",
                   adapter.own_prefix + adapter.base_prefix, name),
       {},
       name,
       "if the new model calls it so, add `allow: [adapter]`"});
  return name;
}

// PEFT loads tokens and plain tensors into the storage that tied names share.
void keep_ties_apart(const LoadedModel& model, std::vector<NewAdaptation>& all) {
  for (const std::vector<size_t>& tie : model.config_ties) {
    NewAdaptation& first = all[tie[0]];
    for (const size_t index : std::span(tie).subspan(1)) {
      NewAdaptation& twin = all[index];
      if (first.token_rows && !twin.token_rows)
        refuse_adapter(
            fmt::format("{} has trainable tokens, and the new model ties it to {}, which has none",
                        first.name, twin.name),
            kMergeHelp);
      if (first.token_rows == twin.token_rows) twin.token_rows = nullptr;
      if (first.whole == twin.whole || first.is_own_copy || twin.is_own_copy) continue;
      if (first.lora || twin.lora)
        refuse_adapter(
            fmt::format("the adapter gives {} and {} different values, and the new model ties them",
                        first.name, twin.name),
            kMergeHelp);
      for (NewAdaptation* each : {&first, &twin}) each->is_own_copy = each->whole != nullptr;
    }
  }
}

std::vector<NewAdaptation> follow_all(Compilation& compilation, const MigratedWeights& base,
                                      const Adapter& adapter, const LoadedModel& model) {
  Diagnostics& diagnostics = compilation.report.diagnostics;
  BaseFollower follower(compilation, base, adapter, model);
  std::vector<NewAdaptation> all;
  for (size_t index = 0; index < model.items.size(); ++index) {
    const std::string& name = model.items[index].tensor.name;
    if (!attempt(diagnostics, [&] { all.push_back(follower.follow(index)); })) {
      Diagnostic& error = diagnostics.back();
      error.message = fmt::format("the adapter cannot follow {}: {}", name, error.message);
      error.tensor = name;
      if (error.help.empty()) error.help = kMergeHelp;
      continue;
    }
    Diagnostics unheard;
    all.back().name =
        own_name(adapter, name, all.back().lora || all.back().whole ? diagnostics : unheard);
  }
  if (has_errors(diagnostics)) return {};
  keep_ties_apart(model, all);
  for (size_t index = adapter.first_new; index < adapter.base.items.size(); ++index) {
    const Tensor& tensor = adapter.base.items[index].tensor;
    all.push_back({adapter.adaptations.at(index), tensor.name, &tensor});
    diagnostics.push_back(
        {Severity::warning,
         Code::adapter,
         fmt::format("the base has no {}, so no rule has seen it, and it is carried as it is",
                     tensor.name),
         {},
         tensor.name,
         "give a base that has it; or if the rules do not bear on it, add `allow: [adapter]`"});
  }
  return all;
}

// Gives each tensor its origins, and each origin that is gone the rule that dropped its weight.
MigratedWeights account_for(Compilation& compilation, std::vector<SourceTensor> origins,
                            const std::vector<PeftTensor>& tensors, const Adapter& adapter,
                            const MigratedWeights& base) {
  MigratedWeights result{.origins = std::move(origins), .order = MigratedWeights::Order::lost};
  Arena& arena = compilation.arena;
  std::multimap<Expr, int> by_value;
  for (int i = 0; i < std::ssize(result.origins); ++i) by_value.emplace(result.origins[i].value, i);
  for (const PeftTensor& each : tensors) {
    std::set<int> from;
    for (const Expr read : reads_of(each.value)) {
      if (std::get<op::Read>(read->op).source.index < 0)
        refuse_adapter(each.name + " would need the values of a quantized weight",
                       "give the base as plain weights");
      for (auto [origin, end] = by_value.equal_range(read); origin != end; ++origin)
        from.insert(origin->second);
    }
    Tensor& tensor = result.tensors.emplace_back(
        Tensor{.name = each.name, .value = each.value, .identity = arena.fresh_identity()});
    tensor.lineage.origins = std::make_shared<const std::vector<int>>(from.begin(), from.end());
    const auto is_it = [&](int origin) {
      return result.origins[origin].name == each.name && result.origins[origin].value == each.value;
    };
    if (std::ranges::any_of(from, is_it)) continue;
    const auto& changes = each.base->lineage.changes;
    tensor.lineage.changes = {&arena.changes.emplace_back(
        Change{each.base->last_span(), changes.empty() ? "adapter" : changes.back()->action, "",
               each.name, each.value})};
  }
  std::map<int, const Drop*> drops;
  for (const Drop& drop : base.drops) {
    for (const int origin : drop.lineage.origin_list()) drops[origin] = &drop;
  }
  std::set<int> reached;
  for (const Tensor& tensor : result.tensors)
    reached.insert(tensor.lineage.origin_list().begin(), tensor.lineage.origin_list().end());
  for (const auto& [part, reason] : adapter.unused)
    result.drops.push_back({lineage_of(static_cast<int>(part)), {}, "adapter", reason});
  for (const auto& [index, adaptation] : adapter.adaptations) {
    const Tensor& weight = adapter.base.items[index].tensor;
    const auto found = drops.find(weight.lineage.origin_list().front());
    Drop drop = found == drops.end() ? Drop{{}, {}, "adapter", ""} : *found->second;
    bool is_lost = false;
    for (const size_t part : adaptation.parts) {
      if (!reached.insert(static_cast<int>(part)).second) continue;
      drop.lineage = lineage_of(static_cast<int>(part));
      result.drops.push_back(drop);
      is_lost = found == drops.end();
    }
    if (!is_lost) continue;
    compilation.report.diagnostics.push_back(
        {Severity::warning,
         Code::adapter,
         fmt::format("the adapter changes {}, which no rule drops, yet nothing of that reaches the "
                     "new model",
                     weight.name),
         {},
         weight.name,
         "if its values are meant to go, add `allow: [adapter]`"});
  }
  return result;
}

// With these left, a loader would fetch the old base, or build its class.
void forget_old_base(const MigratedBase& base, const Adapter& adapter, Json& settings) {
  const auto clear = [&](const char* key, const Json& value) {
    if (settings.contains(key)) settings[key] = value;
  };
  if (changes_anything(base.weights)) {
    for (const char* key : {"base_model_name_or_path", "revision"}) clear(key, nullptr);
  }
  if (base.config.value("architectures", Json()) != base.old_config.value("architectures", Json()))
    clear("auto_mapping", nullptr);
  if (adapter.base.config_ties.empty()) clear("ensure_weight_tying", false);
  // It asks for an even rank, even when the adapter is only loaded.
  if (settings.value("init_lora_weights", Json()) == "orthogonal")
    settings["init_lora_weights"] = true;
}

}  // namespace

MigratedCheckpoint follow_base(Compilation& compilation, const MigratedBase& base,
                               const LoadedCheckpoint& source) {
  Graph& graph = compilation.arena.graph;
  Diagnostics& diagnostics = compilation.report.diagnostics;
  const std::optional<Json> old_settings = read_config(*source.checkpoint, kAdapterConfigFile);
  std::vector<SourceTensor> origins = origins_of({{source}}, graph);
  if (!old_settings || !std::ranges::all_of(origins, [](const SourceTensor& each) {
        return each.name.starts_with(kPeftPrefix);
      })) {
    throw BadInput(source.checkpoint->path.string() + " is no adapter of PEFT",
                   "give --adapter the folder that holds adapter_config.json");
  }
  compilation.values_read[""]["the adapter's config"] = hash_text(dump_json(*old_settings));
  // A LoRA belongs to the weight that the codes stand for.
  const std::optional<Adapter> adapter =
      read_adapter(graph, without_quantization(base.old_config), items_of(base.weights.origins),
                   items_of(origins), Operand(*old_settings), diagnostics);
  if (!adapter) return {};

  std::vector<Item> items;
  for (const Tensor& tensor : base.weights.tensors) {
    if (tensor.value)
      items.emplace_back(Item{.tensor = tensor, .place = {}}).tensor.part_of = nullptr;
  }
  const LoadedModel model(graph, without_quantization(base.config), items, true);
  std::ranges::copy(model.refusals, std::back_inserter(diagnostics));
  const std::vector<NewAdaptation> all = follow_all(compilation, base.weights, *adapter, model);
  if (has_errors(diagnostics)) return {};

  Json settings = *old_settings;
  const std::vector<PeftTensor> tensors = lay_out_for_peft(graph, all, settings);
  forget_old_base(base, *adapter, settings);
  AssembleOptions options;
  options.adapter_config = std::move(settings);
  options.dependents.transform = [](const std::vector<SourceTensor>&,
                                    Diagnostics&) -> MigratedWeights {
    refuse_adapter("a copy of an adapter's weights cannot follow it",
                   "migrate that copy by itself, with --adapter");
  };
  return assemble(compilation, source,
                  account_for(compilation, std::move(origins), tensors, *adapter, base.weights),
                  options);
}

}  // namespace regraft
