
#include <fmt/format.h>

#include <algorithm>

#include "engine/plan/inverse.h"
#include "engine/plan/substitute.h"
#include "rules/history/chain.h"

namespace regraft {
namespace {

class Inversion {
 public:
  Inversion(Compilation& compilation, const RecipeChain& forward, const MigratedWeights& planned,
            const LoadedCheckpoint* spare)
      : compilation_(compilation),
        graph_(compilation.arena.graph),
        forward_(forward),
        planned_(planned),
        spare_(spare) {
    for (const Loss& loss : find_losses(planned, forward, SIZE_MAX))
      losses_.emplace(loss.origin, loss);
    for (const Tensor& tensor : planned.tensors) {
      for (const int origin : tensor.lineage.origin_list()) uses_.try_emplace(origin, &tensor);
    }
    for (size_t i = 0; spare && i < spare->weights.items.size(); ++i) {
      spares_.emplace(spare->weights.items[i].name, &spare->weights.items[i]);
    }
  }

  MigratedWeights operator()(std::vector<SourceTensor> origins, Diagnostics& diagnostics) const {
    using Order = MigratedWeights::Order;
    MigratedWeights result{
        .origins = std::move(origins),
        .order = forward_.steps().front()->source().has_order ? Order::known : Order::lost};
    Known known;
    for (int i = 0; i < std::ssize(result.origins); ++i) {
      known.by_name.emplace(result.origins[i].name, i);
      known.by_value.emplace(result.origins[i].value, i);
    }
    std::vector<Expr> planned_values;
    std::vector<Expr> actual_values;
    for (const Tensor& tensor : planned_.tensors) {
      const auto found = known.by_name.find(tensor.name);
      if (found == known.by_name.end()) continue;
      result.drops.push_back({lineage_of(found->second), tensor.last_span(), "reverse",
                              "the source had no such tensor"});
      if (!tensor.value || !result.origins[found->second].value) continue;
      planned_values.push_back(tensor.value);
      actual_values.push_back(result.origins[found->second].value);
    }
    known.rebuilt = invert(graph_, planned_values, actual_values);
    for (int i = 0; i < std::ssize(planned_.origins); ++i) {
      if (planned_.origins[i].is_input) continue;
      result.tensors.push_back(restore(i, known, result, diagnostics));
    }
    return result;
  }

 private:
  struct Known {
    std::unordered_map<std::string_view, int> by_name;
    std::unordered_map<Expr, int> by_value;
    ReadMap rebuilt;
  };

  Tensor restore(int index, const Known& known, const MigratedWeights& result,
                 Diagnostics& diagnostics) const {
    const SourceTensor& old = planned_.origins[index];
    Tensor tensor{.name = old.name,
                  .identity = static_cast<uint64_t>(old.value ? old.value->id : 0),
                  .buffer = old.buffer};
    const auto use = uses_.find(index);
    const auto direct =
        use == uses_.end() ? known.by_name.end() : known.by_name.find(use->second->name);
    const auto loss = losses_.find(index);
    if (loss == losses_.end() && known.rebuilt.contains(old.value)) {
      tensor.value = known.rebuilt.at(old.value);
    } else if (old.value && element_count(old.value->shape) == 0) {
      tensor.value =
          graph_.constant(int64_t{0}, old.value->shape,
                          old.value->dtype == DType::any_float ? DType::float32 : old.value->dtype);
    } else if (const auto content = old.value ? known_content(old.value) : nullptr) {
      const Shape count = {element_count(old.value->shape)};
      tensor.value = graph_.reshape(
          graph_.fill({op::Fill::Literal{*content}}, count, old.value->dtype), old.value->shape);
    } else if (!old.value && direct != known.by_name.end()) {
      tensor.extra = result.origins[direct->second].node;
    } else {
      take_spare(
          tensor, old,
          loss == losses_.end() ? Loss{index, {}, "its parts differ in dtype"} : loss->second,
          diagnostics);
      return tensor;
    }
    tensor.lineage =
        lineage_for(tensor, known, direct == known.by_name.end() ? -1 : direct->second, result);
    if (use != uses_.end()) record_undoing(tensor, use->second->lineage);
    return tensor;
  }

  // Of tied names, the one that the tensor became is its origin.
  static Lineage lineage_for(const Tensor& tensor, const Known& known, int direct,
                             const MigratedWeights& result) {
    if (!tensor.value) return lineage_of(direct);
    std::vector<int> origins;
    for (const Expr read : reads_of(tensor.value)) {
      origins.push_back(
          direct >= 0 && result.origins[direct].value == read ? direct : known.by_value.at(read));
    }
    std::ranges::sort(origins);
    return {.origins = std::make_shared<const std::vector<int>>(std::move(origins))};
  }

  void record_undoing(Tensor& tensor, const Lineage& forward) const {
    for (auto change = forward.changes.rbegin(); change != forward.changes.rend(); ++change) {
      record(tensor, (*change)->span, (*change)->action, "undone");
    }
  }

  void record(Tensor& tensor, const Span& span, std::string_view action, std::string note) const {
    std::deque<Change>& changes = compilation_.arena.changes;
    changes.push_back({span, action, std::move(note), tensor.name, tensor.value});
    tensor.lineage.changes.push_back(&changes.back());
  }

  void take_spare(Tensor& tensor, const SourceTensor& old, const Loss& loss,
                  Diagnostics& diagnostics) const {
    const auto spare = spares_.find(old.name);
    const std::optional<TensorId> id =
        spare == spares_.end() ? std::nullopt : spare->second->tensor;
    const Expr value = id ? spare_->read(graph_, *id) : nullptr;
    if (value && old.value && value->shape == old.value->shape) {
      tensor.value = value;
      record(tensor, loss.span, "initialize", "the target's value, since " + loss.reason);
      return;
    }
    tensor.value = old.value;
    tensor.failed = true;
    diagnostics.push_back(
        {.code = Code::irreversible,
         .message = fmt::format("{} cannot be rebuilt: {}", old.name, loss.reason),
         .span = loss.span,
         .tensor = old.name,
         .help = "give an old checkpoint with --target, to take it from"});
  }

  Compilation& compilation_;
  Graph& graph_;
  const RecipeChain& forward_;
  const MigratedWeights& planned_;
  const LoadedCheckpoint* spare_;
  std::unordered_map<int, Loss> losses_;
  std::unordered_map<int, const Tensor*> uses_;  // The first output of each origin.
  std::unordered_map<std::string_view, const Weight*> spares_;
};

}  // namespace

Transform inverse_of(Compilation& compilation, const RecipeChain& forward,
                     const MigratedWeights& planned, const LoadedCheckpoint* spare) {
  return Inversion(compilation, forward, planned, spare);
}

}  // namespace regraft
