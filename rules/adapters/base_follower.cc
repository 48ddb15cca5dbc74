#include "rules/adapters/base_follower.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "engine/conventions/transformers.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// A stack of experts, and not the kernel of a convolution.
bool is_stack(const std::string& name, Expr value) {
  return value->shape.size() == 3 && !name.ends_with(".weight");
}

bool is_head(const LoadedModel& model, size_t index) {
  const std::vector<size_t> tie = model.tied_with(index);
  return is_output_head(model.items[index].tensor.name) ||
         (std::ranges::count(model.config_ties, tie) > 0 && tie.size() == 2 && tie[1] == index);
}

}  // namespace

BaseFollower::BaseFollower(Compilation& compilation, const MigratedWeights& weights,
                           const Adapter& adapter, const LoadedModel& model)
    : compilation_(compilation),
      graph_(compilation.arena.graph),
      weights_(weights),
      adapter_(adapter),
      model_(model),
      loaded_(adapter.base.items.size()) {
  for (const auto& [index, adaptation] : adapter.adaptations) {
    loaded_[index].adaptation = adaptation;
    const Expr value = adaptation.whole ? adaptation.whole : adapter.base.items[index].tensor.value;
    if (adaptation.lora)
      loaded_[index].update = as_low_rank(graph_, *adaptation.lora, value->shape);
  }
  size_t first = 0;
  for (const Conversion& conversion : adapter.base.conversions) {
    start_from_stored(conversion, first);
    first += conversion.results.size();
  }
}

// The rules see the tensors as they are stored, so the adapter goes there from the loaded ones.
void BaseFollower::start_from_stored(const Conversion& conversion, size_t first) {
  const auto origin_of = [](const Tensor& tensor) { return tensor.lineage.origin_list().front(); };
  if (!conversion.step) {
    for (const Item& item : conversion.sources[0]) {
      stored_[origin_of(item.tensor)] = loaded_[first];
      items_[origin_of(item.tensor)] = first;
    }
    return;
  }
  std::vector<Expr> values;
  values.reserve(conversion.results.size());
  for (const Item& item : conversion.results) values.push_back(item.tensor.value);
  const SourceId source = compilation_.add_intermediate(values);
  Starts starts;
  for (TensorId id = 0; id < std::ssize(values); ++id) {
    values[id] = graph_.read(source, id, values[id]->shape, values[id]->dtype);
    starts[values[id]] = &loaded_[first + id];
  }
  for (const Tensor& tensor : convert_back(graph_, adapter_.base.config, conversion, values)) {
    Start& start = stored_[origin_of(tensor)];
    start.update = update_of(starts, tensor.value, tensor.value->shape.size() == 3);
    if (start.update && tensor.value->shape.size() == 2) start.update->kind = Lora::Kind::layer;
    const Expr whole = with_wholes(starts, tensor.value);
    if (whole != tensor.value) start.adaptation = {.whole = whole, .is_own_copy = true};
  }
}

// Tied names have one Read, yet an adapter may treat them differently. A head goes on as the head.
BaseFollower::Starts BaseFollower::starts_of(size_t index) const {
  const LoadedModel& old = adapter_.base;
  Starts starts;
  for (const int origin : model_.items[index].tensor.lineage.origin_list()) {
    if (!stored_.contains(origin)) continue;
    const Start* start = &stored_.at(origin);
    const std::optional<size_t> item =
        items_.contains(origin) ? std::optional(items_.at(origin)) : std::nullopt;
    std::vector<size_t> tie = item ? old.tied_with(*item) : std::vector<size_t>();
    // The recipe has tied them.
    if (item && tie.size() == 1 && model_.tied_with(index).size() > 1 &&
        is_token_embedding(old.items[*item].tensor.name) != is_head(old, *item)) {
      for (const std::string& name : {std::string(kLmHeadName), model_.items[index].tensor.name}) {
        if (const auto other = old.find(name)) tie.push_back(*other);
      }
    }
    for (const size_t other : tie) {
      if (is_head(old, *item) != is_head(model_, index) &&
          is_head(old, other) == is_head(model_, index))
        start = &loaded_[other];
    }
    for (const size_t other : tie) {
      if (old.items[other].tensor.name == model_.items[index].tensor.name) start = &loaded_[other];
    }
    starts.emplace(weights_.origins[origin].value, start);
  }
  return starts;
}

Expr BaseFollower::with_wholes(const Starts& starts, Expr value) const {
  const auto whole_of = [&](Expr read) {
    return starts.contains(read) ? starts.at(read)->adaptation.whole : nullptr;
  };
  if (const Expr whole = whole_of(without_casts(value)))
    return is<op::Read>(value) ? whole : graph_.cast(whole, value->dtype);
  Substitution substitute(graph_, [&](Expr read) -> Expr {
    const Expr whole = whole_of(read);
    if (whole && whole->shape != read->shape)
      refuse_adapter(fmt::format("the adapter has it as {}, and the rules are planned for {}",
                                 shape_text(whole->shape), shape_text(read->shape)),
                     "give a base that is resized as it was for training");
    return whole && read->dtype != DType::any_float ? graph_.cast(whole, read->dtype) : whole;
  });
  const Expr result = with_indices_of(graph_, substitute(value), value);
  if (!result) refuse_adapter("its rows are picked by values that the adapter replaces");
  return result;
}

UpdateReplay::Update BaseFollower::update_of(const Starts& starts, Expr value,
                                             bool is_stacked) const {
  const auto update_of_read = [&](Expr read) -> UpdateReplay::Update {
    if (!starts.contains(read)) return {};
    if (starts.at(read)->adaptation.token_rows && read != without_casts(value))
      refuse_adapter("the adapter has trainable tokens, which follow only a rename or a cast");
    return starts.at(read)->update;
  };
  return UpdateReplay(
      graph_, update_of_read, [&](Expr operand) { return with_wholes(starts, operand); },
      is_stacked)(value);
}

Lora BaseFollower::lora_of(const Tensor& tensor, LowRank update, bool is_stacked) const {
  const size_t axes = tensor.value->shape.size();
  if (!tensor.name.ends_with(".weight") && axes > 1) update.kind = Lora::Kind::parameter;
  if (update.kind == Lora::Kind::embedding && (is_output_head(tensor.name) || axes != 2))
    update.kind = Lora::Kind::layer;
  std::optional<bool> has_inputs_first = model_.has_inputs_first(tensor.name, is_stacked);
  if (update.kind == Lora::Kind::embedding) has_inputs_first = true;
  if (update.kind == Lora::Kind::parameter && !is_stacked) has_inputs_first = false;
  if (update.kind == Lora::Kind::parameter && axes > 3)
    refuse_adapter("PEFT adapts no parameter of more than three axes");
  return as_lora(graph_, update, tensor.value->shape, is_stacked, has_inputs_first);
}

NewAdaptation BaseFollower::follow(size_t index) {
  const Tensor& tensor = model_.items[index].tensor;
  const Starts starts = starts_of(index);
  const bool is_stacked =
      is_stack(tensor.name, tensor.value) ||
      (tensor.value->shape.size() == 3 && std::ranges::any_of(starts, [](const auto& each) {
         return each.second->update && each.second->update->kind == Lora::Kind::parameter;
       }));
  NewAdaptation result{{}, tensor.name, &tensor};
  try {
    if (const Expr whole = with_wholes(starts, tensor.value); whole != tensor.value)
      result.whole = whole;
    for (const auto& [read, start] : starts) {
      result.is_own_copy |= result.whole && start->adaptation.is_own_copy;
      if (read == without_casts(tensor.value))
        std::tie(result.tokens, result.token_rows) =
            std::pair(start->adaptation.tokens, start->adaptation.token_rows);
    }
    if (const auto update = update_of(starts, tensor.value, is_stacked))
      result.lora = lora_of(tensor, *update, is_stacked);
  } catch (RecipeError& error) {
    // The first rule whose result fails, or else the last that changed the value.
    Expr before = nullptr;
    for (const Change* change : tensor.lineage.changes) {
      if (!change->value || std::exchange(before, change->value) == change->value) continue;
      error.diagnostic.span = change->span;
      Diagnostics ignored;
      if (!attempt(ignored, [&] {
            update_of(starts, compilation_.substitute_intermediates({change->value})[0],
                      is_stacked);
          }))
        break;
    }
    throw;
  }
  return result;
}

}  // namespace regraft
