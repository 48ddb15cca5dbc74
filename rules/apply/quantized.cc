#include "rules/apply/quantized.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "engine/conventions/transformers.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/plan/substitute.h"

namespace regraft {
namespace {

Json quantization_table(const LoadedCheckpoint& source, const Json& config) {
  const std::vector<Json::json_pointer> places = quantization_places(config);
  if (!places.empty()) {
    const Json& first = config.at(places[0]);
    const auto agrees = [&](const auto& place) {
      return nlohmann::json(config.at(place)) == nlohmann::json(first);
    };
    return std::ranges::all_of(places, agrees)
               ? first
               : Json{{kMethodKey, "which differs within the config"}};
  }
  for (const auto& [name, method] : kQuantizationFiles) {
    const std::optional<SideFile> file = source.file(name);
    if (!file || (!file->path && !file->content)) continue;
    Json content = read_config({.side_files = {*file}}, name).value();
    if (!content.is_object()) continue;
    Json& table = content[place_in_file(content)];
    table.emplace(kMethodKey, method);
    return table;
  }
  return Json::object();
}

void check_codes(const Tensor& tensor) {
  if (tensor.role == Role::mixed_codes) reject_mixed_codes();
  if (tensor.role != Role::codes || tensor.value->dtype == tensor.part_of->codes()->dtype) return;
  refuse_quantized(
      fmt::format("its codes are cast to {}, and they mean nothing without their scales",
                  dtype_name(tensor.value->dtype)),
      "`dequantize` gives the plain weight; or leave it out of the cast with `except`");
}

void report_spoilt(const std::vector<Tensor>& tensors, const std::vector<HeldWeight>& weights,
                   Diagnostics& diagnostics) {
  std::unordered_set<const StoredWeight*> reported;
  for (const Tensor& tensor : tensors) {
    if (tensor.part_of && tensor.failed) reported.insert(tensor.part_of);
    if (!tensor.part_of || tensor.failed || attempt(diagnostics, [&] { check_codes(tensor); }))
      continue;
    reported.insert(tensor.part_of);
    diagnostics.back().message = tensor.name + ": " + diagnostics.back().message;
    diagnostics.back().tensor = tensor.name;
    diagnostics.back().span = tensor.last_span();
  }
  std::unordered_set<const Tensor*> held;
  for (const HeldWeight& each : weights) {
    for (const auto& [role, part] : each.parts) held.insert(part);
    if (!each.misfit.empty() && reported.insert(each.codes().part_of).second)
      diagnostics.push_back(misfit_warning(each));
  }
  for (const Tensor& tensor : tensors) {
    if (!tensor.part_of || held.contains(&tensor) || !reported.insert(tensor.part_of).second)
      continue;
    diagnostics.push_back({Severity::warning, Code::quantized,
                           fmt::format("{} is parted from the other tensors of the quantized {}",
                                       tensor.name, tensor.part_of->name),
                           tensor.last_span(), tensor.name, kThroughPlainHelp});
  }
}

}  // namespace

QuantizedRun::QuantizedRun(Compilation& compilation, const OpenedRecipe& recipe,
                           Workspace& workspace, const std::vector<SourceTensor>& origins)
    : compilation_(compilation), recipe_(recipe), workspace_(workspace) {
  workspace.quantized.config = [this]() -> const Json& {
    if (!config_) config_ = compilation_.job.config;
    if (!config_) config_ = recipe_.source().config(recipe_.source_keys());
    return config_.value();
  };
  workspace.quantized.settings_of = [this](const std::string& name) {
    const std::vector<SourcePart>& parts = recipe_.parts();
    const auto own = std::find_if(parts.rbegin(), parts.rend() - 1, [&](const SourcePart& part) {
      return name.starts_with(part.prefix);
    });
    const size_t start = name.starts_with(own->prefix) ? own->prefix.size() : 0;
    return config_of(*own).settings_of_quantized(layer_name(name.substr(start)));
  };
  std::vector<Tensor*> tensors;
  tensors.reserve(origins.size());
  for (Tensor& tensor : workspace.tensors) tensors.push_back(&tensor);
  if (workspace.quantized.mark(tensors).empty()) return;
  for (size_t i = 0; i < tensors.size(); ++i) {
    owners_.push_back(tensors[i]->part_of);
    if (origins[i].is_average && tensors[i]->role == Role::codes)
      tensors[i]->role = Role::mixed_codes;
  }
}

const QuantizationConfig& QuantizedRun::config_of(const SourcePart& part) {
  if (configs_.contains(&part)) return configs_.at(&part);
  const bool is_source = &part == recipe_.parts().data();
  const Json table = quantization_table(
      part.loaded, is_source ? workspace_.quantized.config()
                             : part.loaded.config({Arguments(), recipe_.params()}));
  if (is_source) table_ = table;
  // A saved plan holds to these settings.
  if (!table.empty())
    compilation_.values_read[recipe_.recipe().name][part.prefix + kQuantizationKey] =
        hash_text(dump_json(table));
  return configs_.emplace(&part, table).first->second;
}

void QuantizedRun::drop_run_time_scales() {
  WorkingSet& tensors = workspace_.tensors;
  const Span* span = workspace_.quantized.last_dequantize;
  const auto is_quantized = [](const Tensor& tensor) {
    return tensor.part_of && !tensor.part_of->is_new;
  };
  if (!span || std::ranges::any_of(tensors, is_quantized)) return;
  for (auto next = tensors.begin(); next != tensors.end();) {
    const auto place = next++;
    if (!place->value || !is_run_time_scale(place->name, place->value->shape) ||
        (workspace_.target && workspace_.target->find(place->name)))
      continue;
    workspace_.record_drop(*place, *span, "dequantize", "only the quantized model uses it");
    tensors.retire(place);
    tensors.erase(place);
  }
}

void QuantizedRun::finish(MigratedWeights& result) {
  if (!workspace_.quantized.any()) return;
  std::vector<const Tensor*> tensors;
  tensors.reserve(result.tensors.size());
  for (const Tensor& tensor : result.tensors) tensors.push_back(&tensor);
  const std::vector<HeldWeight> weights = workspace_.quantized.find(tensors);
  report_spoilt(result.tensors, weights, workspace_.diagnostics);
  result.plain_view = std::make_shared<const MigratedWeights>(plain_view(result, weights));
}

MigratedWeights QuantizedRun::plain_view(const MigratedWeights& result,
                                         const std::vector<HeldWeight>& weights) {
  MigratedWeights view{.origins = {},
                       .drops = result.drops,
                       .order = result.order,
                       .config_edits = result.config_edits,
                       .quantization = table_};
  const auto is_left_out = [](const auto& tensor) {
    return tensor.value && is_run_time_scale(tensor.name, tensor.value->shape);
  };
  std::vector<int> places;  // Of each origin in the view, or -1.
  std::unordered_map<const StoredWeight*, int> weight_places;
  owners_.resize(result.origins.size());
  for (const SourceTensor& origin : result.origins) {
    const StoredWeight* owner = owners_[places.size()];
    const auto next = static_cast<int>(view.origins.size());
    const bool is_read = owner && owner->form;
    places.push_back(is_read               ? weight_places.emplace(owner, next).first->second
                     : is_left_out(origin) ? -1
                                           : next);
    if (places.back() != next) continue;
    SourceTensor& added = view.origins.emplace_back(origin);
    added.is_quantized = owner != nullptr;
    if (is_read) std::tie(added.name, added.value) = std::pair(owner->name, owner->plain);
  }
  const auto renumber = [&](Lineage& lineage) {
    std::set<int> origins;
    for (const int origin : lineage.origin_list()) origins.insert(places[origin]);
    origins.erase(-1);
    lineage.origins = std::make_shared<const std::vector<int>>(origins.begin(), origins.end());
  };
  for (Drop& drop : view.drops) renumber(drop.lineage);
  std::erase_if(view.drops, [](const Drop& drop) { return drop.action == "dequantize"; });

  Graph& graph = workspace_.arena.graph;
  Substitution undecoded(graph, [&](Expr node) -> Expr {
    const QuantizedWeights::Decoded* decoded = workspace_.quantized.decoded(node);
    if (!decoded) return nullptr;
    return to_stored_axes(graph, graph.cast(undecoded(decoded->weight->plain), node->dtype),
                          decoded->weight->form->axes);
  });
  std::unordered_map<const Tensor*, const HeldWeight*> holders;
  for (const HeldWeight& held : weights) {
    for (const auto& [role, part] : held.parts) holders[part] = held.weight->form ? &held : nullptr;
  }
  for (const Tensor& tensor : result.tensors) {
    const HeldWeight* held = holders[&tensor];
    if (held ? &held->codes() != &tensor : is_left_out(tensor)) continue;
    Tensor& added = view.tensors.emplace_back(tensor);
    if (held)
      std::tie(added.name, added.value, added.part_of) =
          std::tuple(held->name, held->weight->plain, held->weight);
    if (added.value) added.value = undecoded(added.value);
    renumber(added.lineage);
  }
  return view;
}

}  // namespace regraft
