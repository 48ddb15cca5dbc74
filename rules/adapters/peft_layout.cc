// The tensors of a PEFT adapter's file.

#include "rules/adapters/peft_layout.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/pytorch.h"
#include "rules/actions/arithmetic.h"
#include "rules/actions/tensor_algebra.h"

namespace regraft {
namespace {

std::string outer_name(const std::string& name) { return std::string(module_of(name)); }

class PeftLayout {
 public:
  PeftLayout(Graph& graph, const std::vector<NewAdaptation>& model) : graph_(graph) {
    for (const NewAdaptation& each : model) {
      by_name_[each.name] = &each;
      if (each.token_rows) wrappers_[outer_name(each.name)] = ".token_adapter.base_layer";
      if (each.lora && !is_bias_update(each)) layers_[outer_name(each.name)].push_back(&each);
      has_biases |= is_bias_update(each);
    }
    for (const auto& [module, layers] : layers_) {
      for (size_t i = 0; i < layers.size(); ++i) wrappers_[module] += ".base_layer";
    }
    for (const NewAdaptation& each : model) {
      const std::string module = outer_name(each.name);
      // PEFT puts no LoRA inside a saved module, but it loads a whole tensor wherever that is.
      const auto inner = wrappers_.lower_bound(module + '.');
      const bool holds_wrapper =
          wrappers_.contains(module) ||
          (inner != wrappers_.end() && inner->first.starts_with(module + '.'));
      if (each.is_own_copy && !module.empty() && !holds_wrapper) saved_modules.insert(module);
    }
    const std::set<std::string> all = saved_modules;
    std::erase_if(saved_modules, [&](const std::string& module) { return lies_in(module, all); });
  }

  void add(const NewAdaptation& each) {
    const std::string module = outer_name(each.name);
    if (each.whole || lies_in(each.name, saved_modules))
      put(each, wrapped(each.name), each.whole ? each.whole : each.tensor->value);
    if (each.token_rows)
      put(each, wrapped(module) + ".token_adapter.trainable_tokens_delta", each.token_rows);
    if (each.lora && !is_bias_update(each)) add_layer(each, *each.lora, module);
    const auto weight = by_name_.find(module + ".weight");
    if (is_bias_update(each) &&
        (weight == by_name_.end() || !weight->second->lora || each.name != module + ".bias"))
      refuse_adapter(each.name +
                     " gets an update, and only the bias of an adapted layer can hold one");
  }

  std::vector<PeftTensor> tensors;
  std::set<std::string> saved_modules;
  bool has_biases = false;

 private:
  static bool lies_in(const std::string& name, const std::set<std::string>& modules) {
    const std::string outer = outer_name(name);
    return !outer.empty() && (modules.contains(outer) || lies_in(outer, modules));
  }

  std::string wrapped(const std::string& name) const {
    const std::string outer = outer_name(name);
    if (outer.empty()) return name;
    return wrapped(outer) + (wrappers_.contains(outer) ? wrappers_.at(outer) : "") +
           name.substr(outer.size());
  }

  void put(const NewAdaptation& each, const std::string& name, Expr value) {
    tensors.push_back({std::string(kPeftPrefix) + name, value, each.tensor});
  }

  void add_layer(const NewAdaptation& each, const Lora& lora, const std::string& module) {
    const std::vector<const NewAdaptation*>& layers = layers_.at(module);
    const auto is_last = [](const NewAdaptation* layer) { return is_last_parameter(layer->name); };
    const bool is_parameter = lora.kind == Lora::Kind::parameter;
    if (module.empty() || by_name_.contains(module + ".in_proj_weight") ||
        by_name_.contains(outer_name(module) + ".in_proj_weight"))
      refuse_adapter(each.name +
                     " is a parameter of the model itself or of an nn.MultiheadAttention, whose "
                     "LoRA cannot be written");
    if (layers.size() > 2 || (layers.size() == 2 && std::ranges::none_of(layers, is_last)))
      refuse_adapter(
          fmt::format("several parameters of {} get an update, and their order, by which PEFT "
                      "tells them apart, is not known",
                      module));
    if (is_parameter && (lora.magnitude || has_biases))
      refuse_adapter(each.name +
                     " is no layer's weight, so PEFT gives it neither DoRA nor lora_bias");
    const std::string stem =
        wrapped(module) + (layers.size() == 2 && !is_last(&each) ? ".base_layer" : "");
    const int64_t rank = lora.b->shape.back();
    const int64_t outputs = lora.b->shape.end()[-2];
    const bool is_stacked = lora.a->shape.size() == 3;
    const Shape& shape = each.tensor->value->shape;
    const int64_t columns = is_stacked ? rank * shape[0] : rank;
    Shape a = {columns, lora.a->shape.back()};
    Shape b = {outputs, columns};
    const bool is_convolution = !is_stacked && shape.size() > 2;
    if (is_convolution) (a = shape)[0] = rank;
    b.resize(a.size(), 1);
    const bool is_embedding = lora.kind == Lora::Kind::embedding;
    put(each, stem + (is_embedding ? ".lora_embedding_A" : ".lora_A.weight"),
        graph_.reshape(lora.a, a));
    put(each, stem + (is_embedding ? ".lora_embedding_B" : ".lora_B.weight"),
        graph_.reshape(is_stacked ? graph_.permute(lora.b, std::array{1, 2, 0}) : lora.b, b));
    if (has_biases && !is_embedding) put(each, stem + ".lora_B.bias", bias_of(module, lora));
    if (!lora.magnitude) return;
    Shape magnitude(is_convolution ? shape.size() : 1, 1);
    magnitude[is_convolution ? 1 : 0] = outputs;
    put(each, stem + ".lora_magnitude_vector", graph_.reshape(lora.magnitude, magnitude));
  }

  // PEFT multiplies it by the layer's scale.
  Expr bias_of(const std::string& module, const Lora& layer) const {
    const Shape shape = {layer.b->shape[0]};
    const auto found = by_name_.find(module + ".bias");
    const std::optional<Lora> bias = found == by_name_.end() ? std::nullopt : found->second->lora;
    if (!bias) return graph_.constant(0.0, shape, layer.b->dtype);
    const bool is_as_read =
        bias->scale == layer.scale && bias->a == graph_.constant(1.0, {1, 1}, bias->a->dtype);
    const Expr column =
        is_as_read ? bias->b
                   : formula(graph_, "(b @ a) * x",
                             {{"a", bias->a}, {"b", bias->b}, {"x", bias->scale / layer.scale}});
    return graph_.reshape(round_to_dtype(graph_, column, bias->b->dtype), shape);
  }

  Graph& graph_;
  std::map<std::string, const NewAdaptation*> by_name_;
  std::map<std::string, std::vector<const NewAdaptation*>> layers_;  // By module.
  std::map<std::string, std::string> wrappers_;  // What PEFT puts after a module's name.
};

}  // namespace

bool is_bias_update(const NewAdaptation& layer) {
  return layer.lora && layer.tensor->value->shape.size() == 1;
}

std::string target_of(const NewAdaptation& layer) {
  return layer.lora && layer.lora->kind == Lora::Kind::parameter ? layer.name
                                                                 : outer_name(layer.name);
}

std::vector<PeftTensor> lay_out_for_peft(Graph& graph, const std::vector<NewAdaptation>& model,
                                         Json& settings) {
  PeftLayout layout(graph, model);
  for (const NewAdaptation& each : model) layout.add(each);
  set_peft_targets(model, layout.saved_modules, settings);
  if (layout.has_biases || settings.contains("lora_bias"))
    settings["lora_bias"] = layout.has_biases;
  return std::move(layout.tensors);
}

}  // namespace regraft
