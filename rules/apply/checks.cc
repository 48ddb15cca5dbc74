
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>

#include "engine/conventions/peft.h"
#include "engine/conventions/transformers.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"
#include "rules/apply/apply.h"

namespace regraft {
namespace {

// Only these can change the order of rows, so that a plain transpose needs no tracing.
bool may_reorder(Expr value) {
  const auto* view = std::get_if<op::View>(&without_casts(value)->op);
  return view ? view->axes[0].step < 0 || may_reorder(view->input)
              : without_casts(value)->depth > 0;
}

// With its separator: "mlp.up." for "mlp.up.weight".
std::string_view parent_of(std::string_view name) {
  return name.substr(0, name.find_last_of("./") + 1);
}

using NamesByValue = std::unordered_map<Expr, std::string_view>;

// Whether each slice of the weight along `axis` still stands beside its own element of the bias.
// What cannot be traced to the source is given the benefit of the doubt.
bool stays_with_bias(Expr weight, size_t axis, Expr bias, const NamesByValue& names) {
  constexpr int64_t kMaxRowsTraced = 512;
  const auto layer_of = [&](Expr read) {
    return parent_of(names.contains(read) ? names.at(read) : "");
  };
  std::set<std::string_view> layers;
  for (const Expr read : reads_of(weight)) layers.insert(layer_of(read));
  const int64_t rows = bias->shape[0];
  Shape index(weight->shape.size(), 0);
  for (; index[axis] < rows; index[axis] += 1 + (rows / kMaxRowsTraced)) {
    const std::optional<Element> row = trace(weight, index);
    const std::optional<Element> own = trace(bias, {index[axis]});
    if (!row || !own || own->index.size() != 1 || !layers.contains(layer_of(own->read))) continue;
    if (layer_of(row->read) != layer_of(own->read) || row->lookups != own->lookups) return false;
    bool has_such_axis = false;
    bool is_at_its_index = false;
    for (size_t i = 0; i < row->index.size(); ++i) {
      has_such_axis |= row->read->shape[i] == own->read->shape[0];
      is_at_its_index |=
          row->read->shape[i] == own->read->shape[0] && row->index[i] == own->index[0];
    }
    if (has_such_axis && !is_at_its_index) return false;
  }
  return true;
}

void check_ties(const MigratedWeights& result, Diagnostics& diagnostics) {
  std::unordered_map<Expr, int> first_names(result.origins.size());
  std::map<int, int> tied;  // From a later name to the first.
  std::unordered_map<int, std::vector<const Tensor*>> outputs;
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    const Expr value = result.origins[i].value;
    const int first = value ? first_names.try_emplace(value, i).first->second : i;
    if (first == i) continue;
    tied[i] = first;
    outputs[i] = outputs[first] = {};
  }
  for (size_t i = 0; !tied.empty() && i < result.tensors.size(); ++i) {
    for (const int origin : result.tensors[i].lineage.origin_list()) {
      if (const auto found = outputs.find(origin); found != outputs.end()) {
        found->second.push_back(&result.tensors[i]);
      }
    }
  }
  // A name whose own value is gone is judged by what has taken its place.
  std::unordered_map<std::string_view, int> replaced;
  for (const auto& [origin, its_outputs] : outputs) {
    if (its_outputs.empty()) replaced.emplace(result.origins[origin].name, origin);
  }
  for (size_t i = 0; !replaced.empty() && i < result.tensors.size(); ++i) {
    const auto found = replaced.find(result.tensors[i].name);
    if (found != replaced.end()) outputs[found->second].push_back(&result.tensors[i]);
  }
  for (const auto& [later, first] : tied) {
    const std::vector<const Tensor*>& mine = outputs[later];
    const std::vector<const Tensor*>& theirs = outputs[first];
    const auto alike = [](const Tensor* a, const Tensor* b) {
      return a->failed || b->failed || a->value == b->value;
    };
    if (mine.empty() || theirs.empty() ||
        std::ranges::find_first_of(mine, theirs, alike) != mine.end()) {
      continue;
    }
    const auto action_index = [](const Tensor* tensor) {
      return tensor->lineage.changes.empty() ? 0 : tensor->lineage.changes.back()->action_index;
    };
    const Tensor& changed = *std::ranges::max(theirs.front(), mine.front(), {}, action_index);
    diagnostics.push_back({Severity::warning, Code::untied,
                           fmt::format("{} and {} are tied in the source, but get different values",
                                       result.origins[first].name, result.origins[later].name),
                           changed.last_span(), changed.name,
                           "treat both alike, or say so with `allow: [untied]`"});
  }
}

void check_bias_order(const MigratedWeights& result, Diagnostics& diagnostics) {
  std::unordered_map<std::string_view, const Tensor*> biases;
  for (const Tensor& tensor : result.tensors) {
    if (tensor.value && !tensor.failed && tensor.name.find("bias") != std::string::npos)
      biases[tensor.name] = &tensor;
  }
  NamesByValue names;
  for (const Tensor& weight : result.tensors) {
    const size_t word = weight.name.rfind("weight");
    if (biases.empty() || !weight.value || weight.failed || word == std::string::npos) continue;
    const auto found = biases.find(
        std::string(weight.name).replace(word, std::string_view("weight").size(), "bias"));
    const Shape& shape = weight.value->shape;
    if (found == biases.end() || shape.empty() || element_count(shape) == 0) continue;
    const Tensor& bias = *found->second;
    if (bias.value->shape != Shape{shape[0]} ||
        !(may_reorder(weight.value) || may_reorder(bias.value)))
      continue;
    if (names.empty()) {
      for (const SourceTensor& origin : result.origins) names.emplace(origin.value, origin.name);
    }
    if (stays_with_bias(weight.value, 0, bias.value, names)) continue;
    // A square matrix may have its outputs on the second axis, as GPT-2's have.
    if (may_reorder(bias.value) && shape.size() > 1 && shape[1] == shape[0] &&
        stays_with_bias(weight.value, 1, bias.value, names))
      continue;
    const Tensor& changed = may_reorder(weight.value) ? weight : bias;
    diagnostics.push_back(
        {Severity::warning, Code::companion,
         fmt::format("the rows of {} and the elements of {} are no longer in the same order",
                     weight.name, bias.name),
         changed.last_span(), changed.name, "select both; in a pattern of axes, ... fits both"});
  }
}

// The layers on both sides of pruned neurons must keep the same ones. So a choice of indices that
// one layer has to itself is suspect, if a layer beside it has another of the same size.
void check_pruning(const MigratedWeights& result, Diagnostics& diagnostics) {
  using Layers = std::map<std::string_view, const Tensor*>;
  std::unordered_map<Expr, Layers> users;
  std::map<std::tuple<std::string_view, int64_t, int64_t>, std::vector<Expr>> alike;
  for (const Tensor& tensor : result.tensors) {
    if (!tensor.value || std::ranges::count(tensor.lineage.changes, "take", &Change::action) == 0)
      continue;
    const std::string_view layer = parent_of(tensor.name);
    for (const Expr node : reachable({tensor.value})) {
      const auto* top = std::get_if<op::TopK>(&node->op);
      if (top && top->gives_indices && users[node].emplace(layer, &tensor).second)
        alike[{parent_of(layer.substr(0, layer.size() - 1)), top->input->shape[0], top->k}]
            .push_back(node);
    }
  }
  for (const auto& [sizes, choices] : alike) {
    const auto lone =
        std::ranges::find_if(choices, [&](Expr top) { return users[top].size() == 1; });
    if (lone == choices.end()) continue;
    const auto& [layer, tensor] = *users[*lone].begin();
    const Tensor* other = nullptr;
    for (auto top = choices.begin(); !other && top != choices.end(); ++top) {
      for (const auto& [its_layer, user] : users[*top]) other = its_layer == layer ? other : user;
    }
    if (!other) continue;
    diagnostics.push_back(
        {Severity::warning, Code::companion,
         fmt::format("{} and {} are pruned by different scores, and so keep different indices",
                     tensor->name, other->name),
         tensor->last_span(), tensor->name,
         "score both in one rule, by a tensor that `with` names; or say so with `allow: "
         "[companion]`"});
  }
}

// A rule that is meant for a weight takes A and B alike, though one has its inputs and one its
// outputs.
void check_adapter_factors(const MigratedWeights& result, Diagnostics& diagnostics) {
  std::map<std::string, std::map<LoraPart, const Tensor*>> layers;
  for (const Tensor& tensor : result.tensors) {
    if (!tensor.value || tensor.failed || tensor.name.find("lora") == std::string::npos) continue;
    const LoraName name = parse_lora_name(tensor.name);
    layers[fmt::format("{} {} {}", name.network, name.path, name.wrappers)][name.part] = &tensor;
  }
  // Merges have a warning of their own.
  const auto actions_on_values = [](const Tensor& tensor) {
    std::map<int64_t, Span> actions;
    Expr before = nullptr;
    for (const Change* change : tensor.lineage.changes) {
      const Expr value = change->value ? without_casts(change->value) : before;
      if (value != before && !is<op::Read>(value) && change->action != "average" &&
          change->action != "merge")
        actions.emplace(change->action_index, change->span);
      before = value;
    }
    return actions;
  };
  for (auto& [layer, parts] : layers) {
    if (!parts[LoraPart::a] || !parts[LoraPart::b]) continue;
    const std::map<int64_t, Span> of_b = actions_on_values(*parts[LoraPart::b]);
    for (const auto& [index, span] : actions_on_values(*parts[LoraPart::a])) {
      if (!of_b.contains(index)) continue;
      const std::string& name = parts[LoraPart::a]->name;
      diagnostics.push_back({Severity::warning, Code::adapter,
                             fmt::format("this rule treats {} and its B alike, which is not what "
                                         "it would do to their product",
                                         name),
                             span, name,
                             "if the recipe is for the base model, give that as SOURCE, and the "
                             "adapter with --adapter"});
      return;
    }
  }
}

void check_unaveraged(const SourcePart& source, const MigratedWeights& result,
                      Diagnostics& diagnostics) {
  for (size_t i = 0; !source.unaveraged.empty() && i < result.tensors.size(); ++i) {
    for (const int origin : result.tensors[i].lineage.origin_list()) {
      const auto found = source.unaveraged.find(result.origins[origin].name);
      if (found != source.unaveraged.end()) diagnostics.push_back(found->second);
    }
  }
}

// The checkpoints that `merge` and `average` have brought together should be of one model.
void check_blends(Compilation& compilation, const OpenedRecipe& recipe,
                  const MigratedWeights& result) {
  const auto blends = [](const Change* change) {
    return change->action == "merge" || change->action == "average";
  };
  std::set<SourceId> sources;
  Span span;
  for (const Tensor& tensor : result.tensors) {
    const auto change = std::ranges::find_if(tensor.lineage.changes, blends);
    if (change == tensor.lineage.changes.end()) continue;
    std::set<SourceId> own;
    for (const int origin : tensor.lineage.origin_list())
      own.insert(std::get<op::Read>(result.origins[origin].value->op).source);
    if (own.size() < 2) continue;
    sources.merge(own);
    span = (*change)->span;
  }
  std::vector<LoadedCheckpoint> files;
  for (const SourcePart& part : recipe.parts()) {
    if (sources.contains(part.loaded.source)) files.push_back(part.loaded);
  }
  if (files.size() > 1) warn_of_blending(compilation, files, recipe.source_keys(), span);
}

// A target with no data cannot give values. A dry run may still go on, and so may an earlier step
// of a chain, whose last target may have them.
void check_target_values(const MigratedWeights& result, const Target& target, bool dry_run,
                         bool is_last, Diagnostics& diagnostics) {
  // One description may be both the source and the target.
  std::unordered_set<Expr> own;
  for (const SourceTensor& origin : result.origins) own.insert(origin.value);
  const auto is_targets = [&](Expr read) {
    return std::get<op::Read>(read->op).source == target.source && !own.contains(read);
  };
  for (const Tensor& tensor : result.tensors) {
    const bool takes_value = tensor.value && !tensor.lineage.changes.empty() &&
                             std::ranges::any_of(reads_of(tensor.value), is_targets);
    if (!takes_value && !tensor.is_extra_from_target) continue;
    const bool goes_on = dry_run || (takes_value && !is_last);
    diagnostics.push_back({goes_on ? Severity::warning : Severity::error,
                           goes_on ? Code::needs_values : Code::bad_input,
                           fmt::format("{} takes the target's value, but {} holds no values",
                                       tensor.name, target.path),
                           tensor.last_span(), tensor.name,
                           "to apply this, give a checkpoint of the new model with --target, or "
                           "choose an initializer"});
  }
}

void check_copied(const MigratedWeights& result, const Args& keys, Diagnostics& diagnostics) {
  if (std::ranges::any_of(result.tensors, &Tensor::failed)) return;
  const Provenance provenance(result);
  const auto is_copied = [&](const Tensor& tensor) {
    return !provenance.origins_in(tensor).empty();
  };
  if (std::ranges::none_of(result.tensors, is_copied)) {
    const bool has_names = !result.origins.empty() && !result.tensors.empty();
    diagnostics.push_back(
        {.code = Code::nothing_copied,
         .message = "no output tensor comes from the source",
         .help = has_names
                     ? fmt::format(
                           "is a prefix wrong? The source starts with {}, and the output with {}",
                           result.origins[0].name, result.tensors[0].name)
                     : "the rules leave no tensor"});
    return;
  }
  const bool is_set = keys.has("min-copied");
  const double least = is_set ? keys.value("min-copied").get<double>() : 0.5;
  const double share = copied_share(result);
  if (share >= least) return;
  diagnostics.push_back(
      {.severity = is_set ? Severity::error : Severity::warning,
       .code = Code::little_copied,
       .message = fmt::format("only {:.1f}% of the output's elements come from the source",
                              std::floor(share * 1000) / 10),
       .span = is_set ? keys.span("min-copied") : Span(),
       .help = is_set ? "look for names that no longer match, or lower min-copied"
                      : "if that is intended, set `min-copied`"});
}

}  // namespace

double copied_share(const MigratedWeights& result) {
  std::set<SourceId> sources;
  for (const SourceTensor& origin : result.origins) {
    if (origin.value) sources.insert(std::get<op::Read>(origin.value->op).source);
  }
  const std::function is_origin = [&](const op::Read& read) {
    return sources.contains(read.source);
  };
  std::unordered_set<uint64_t> counted(result.tensors.size());
  double total = 0;
  double copied = 0;
  for (const Tensor& tensor : result.tensors) {
    if (!tensor.value || !counted.insert(tensor.tie()).second) {
      continue;
    }
    const auto elements = static_cast<double>(element_count(tensor.value->shape));
    total += elements;
    copied += elements * share_from(tensor.value, is_origin);
  }
  return total > 0 ? copied / total : 1;
}

void check_weights(Compilation& compilation, const OpenedRecipe& recipe,
                   const MigratedWeights& result, bool is_last) {
  Diagnostics& diagnostics = compilation.report.diagnostics;
  check_unaveraged(recipe.parts().front(), result, diagnostics);
  check_blends(compilation, recipe, result);
  if (!result.config_edits.contains(kTieConfigKey)) check_ties(result, diagnostics);
  check_bias_order(result.as_plain(), diagnostics);
  check_pruning(result.as_plain(), diagnostics);
  check_adapter_factors(result, diagnostics);
  if (!recipe.is_source_absent()) check_copied(result, recipe.keys(), diagnostics);
  if (const Target* target = recipe.target(); target && !target->has_data) {
    check_target_values(result, *target, compilation.job.dry_run, is_last, diagnostics);
  }
}

}  // namespace regraft
