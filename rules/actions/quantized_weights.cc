#include "rules/actions/quantized_weights.h"

#include <algorithm>
#include <unordered_set>

namespace regraft {

Diagnostic misfit_warning(const HeldWeight& held) {
  const auto action_index = [](const auto& part) {
    const auto& changes = part.second->lineage.changes;
    return changes.empty() ? 0 : changes.back()->action_index;
  };
  const Tensor& last = *std::ranges::max_element(held.parts, {}, action_index)->second;
  return {Severity::warning,
          Code::quantized,
          "the tensors of " + held.name + " may no longer fit together: " + held.misfit,
          last.last_span(),
          last.name,
          kThroughPlainHelp};
}

void reject_mixed_codes() {
  refuse_quantized("its codes are averaged or merged, and they mean nothing without their scales",
                   "`dequantize` each model first");
}

const StoredWeight* QuantizedWeights::add(StoredWeight weight) {
  has_any_ = true;
  return &store_.emplace_back(std::move(weight));
}

void QuantizedWeights::set_role(Tensor& tensor, const StoredWeight* weight, std::string_view role) {
  tensor.part_of = weight;
  tensor.role = role == weight->scheme->codes  ? Role::codes
                : role == weight->scale_role() ? Role::scale
                                               : Role::other;
}

std::vector<HeldWeight> QuantizedWeights::gather(
    const std::vector<const Tensor*>& tensors,
    const std::function<const StoredWeight*(StoredWeight, HeldWeight&)>& take) {
  std::vector<NamedValue> values;
  values.reserve(tensors.size());
  for (const Tensor* tensor : tensors) values.push_back({tensor->name, tensor->value});
  // The config knows a layer by the name that it had in the source.
  const auto settings = [&](size_t codes, const std::string& name) {
    return tensors[codes]->part_of ? tensors[codes]->part_of->settings : settings_of(name);
  };
  std::vector<HeldWeight> all;
  for (FoundWeight& found : find_quantized(values, settings)) {
    HeldWeight& held = all.emplace_back(HeldWeight{&found.weight, found.weight.name, {}});
    for (const auto& [role, position] : found.positions) held.parts[role] = tensors[position];
    held.weight = take(found.weight, held);
  }
  return all;
}

std::vector<HeldWeight> QuantizedWeights::mark(const std::vector<Tensor*>& tensors) {
  std::vector<HeldWeight> all =
      gather({tensors.begin(), tensors.end()}, [&](StoredWeight weight, HeldWeight&) {
        weight.read(graph_);
        if (weight.form)
          weight.plain = graph_.read({-1}, weight.codes()->id, weight.form->shape, kQuantizedDType);
        const StoredWeight* added = add(std::move(weight));
        fit_.add_source(*added);
        return added;
      });
  std::unordered_map<const Tensor*, std::pair<const StoredWeight*, std::string_view>> roles;
  for (const HeldWeight& held : all) {
    for (const auto& [role, tensor] : held.parts) roles[tensor] = {held.weight, role};
  }
  for (size_t i = 0; !roles.empty() && i < tensors.size(); ++i) {
    if (const auto found = roles.find(tensors[i]); found != roles.end())
      set_role(*tensors[i], found->second.first, found->second.second);
  }
  return all;
}

std::vector<HeldWeight> QuantizedWeights::find(const std::vector<const Tensor*>& tensors,
                                               const Shape& block) {
  return gather(tensors, [&](StoredWeight weight, HeldWeight& held) {
    const StoredWeight* known = held.codes().part_of;
    const bool is_unchanged = known && known->parts == weight.parts;
    if (is_unchanged && block.empty() && (weight.problem.empty() || !known->form)) return known;
    if (!block.empty()) {
      Json settings = *weight.settings;
      settings["weight_block_size"] = block;
      weight.settings = std::make_shared<const Json>(std::move(settings));
    }
    weight.read(graph_);
    if (known) weight.is_new = known->is_new;
    if (is_unchanged && known->plain) {
      weight.plain = known->plain;
    } else if (weight.form) {
      weight.plain = graph_.cast(fit_.plain_value(*weight.form), kQuantizedDType);
    }
    if (known && !is_unchanged) held.misfit = weight.form ? fit_.misfit(weight) : weight.problem;
    return add(std::move(weight));
  });
}

Expr QuantizedWeights::dequantize(const HeldWeight& held, DType dtype) {
  const Form& form = held.weight->form.value();
  const Expr stored = graph_.cast(decode(graph_, form), dtype);
  Decoded& known = decoded_[stored] = {held.weight, to_plain_axes(graph_, stored, form), {}};
  for (const auto& [role, tensor] : held.parts) known.lineages[role] = tensor->lineage;
  return known.plain;
}

const QuantizedWeights::Decoded* QuantizedWeights::decoded(Expr node) const {
  const auto found = decoded_.find(node);
  return found == decoded_.end() ? nullptr : &found->second;
}

std::vector<const QuantizedWeights::Decoded*> QuantizedWeights::decoded_in(Expr value) const {
  std::vector<const Decoded*> found;
  std::unordered_set<Expr> seen;
  for (std::vector<Expr> pending = {value}; !pending.empty();) {
    const Expr node = pending.back();
    pending.pop_back();
    // A norm or a score says something about a weight, but is none.
    if (!seen.insert(node).second || is<op::Reduce>(node) || is<op::TopK>(node)) continue;
    const std::vector<Expr> operands = inputs(node);
    if (const Decoded* known = decoded(node)) {
      found.push_back(known);
    } else {
      pending.insert(pending.end(), operands.rbegin(), operands.rend());
    }
  }
  return found;
}

}  // namespace regraft
