#include "rules/follow/context.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/plan/substitute.h"
#include "rules/syntax/reject.h"

namespace regraft {

void FollowOptions::add(const BoundRecipe& recipe) {
  for (const Arguments& arguments : recipe.recipe().follow) {
    const Args keys(arguments, recipe.params());
    FollowItem& item = follow.emplace_back(FollowItem{.entry = keys.text("entry"),
                                                      .groups = keys.patterns("groups"),
                                                      .is_sorted = keys.text("order") == "sorted",
                                                      .span = arguments.span("entry")});
    if (keys.has("of")) item.of = keys.text("of");
    item.has_group_for_each = item.groups.size() == 1 && item.groups[0].text() == "each";
    if (item.has_group_for_each) item.groups.clear();
  }
  std::ranges::move(recipe.output_keys().texts("carry"), std::back_inserter(carry));
}

void FollowOptions::apply(const Moves& moves) {
  for (FollowItem& item : follow) {
    item.entry = moved_path(item.entry, moves);
    if (item.of) item.of = moved_path(*item.of, moves);
  }
  for (std::string& name : carry) name = moved_path(name, moves);
}

const FollowItem* FollowContext::item_for(const std::string& path) const {
  const FollowItem* best = nullptr;
  for (const FollowItem& item : options.follow) {
    if (is_within(path, item.entry) && (!best || item.entry.size() > best->entry.size()))
      best = &item;
  }
  return best;
}

bool FollowContext::is_of_other_network(const std::string& path) const {
  const FollowItem* own = item_for(path);
  return std::ranges::any_of(options.follow, [&](const FollowItem& item) {
    return item.of && item.of != source.weights.entry &&
           (own ? own == &item : is_within(path, *item.of));
  });
}

void FollowContext::warn(Code code, std::string message, const Span& span, std::string help,
                         std::optional<std::string> tensor) const {
  compilation.report.diagnostics.push_back(
      {Severity::warning, code, std::move(message), span, std::move(tensor), std::move(help)});
}

MigratedWeights FollowContext::transform(const std::unordered_map<int, ValueId>& nodes,
                                         const std::string& path) const {
  std::unordered_map<Expr, ValueId> by_value;  // A tied name that is not given takes its twin's.
  for (const auto& [index, node] : nodes) by_value.emplace(result.origins[index].value, node);
  std::vector<SourceTensor> origins = result.origins;
  for (int i = 0; i < std::ssize(origins); ++i) {
    if (!nodes.contains(i) && !(origins[i].value && by_value.contains(origins[i].value))) continue;
    origins[i].node = nodes.contains(i) ? nodes.at(i) : by_value.at(origins[i].value);
    origins[i].value = builder.value_of(*origins[i].node);
  }
  Diagnostics found;
  MigratedWeights moved = options.transform(std::move(origins), found);
  for (Diagnostic& each : found) {
    // The other values may well have another dtype than the target's.
    if (each.severity != Severity::error || each.code == Code::dtype) continue;
    each.message = "in " + path + ": " + each.message;
    compilation.report.diagnostics.push_back(std::move(each));
  }
  std::unordered_map<std::string_view, Expr> weights_by_name;
  for (const Tensor& weight : result.tensors) weights_by_name.emplace(weight.name, weight.value);
  for (Tensor& tensor : moved.tensors) {
    const Expr weight = weights_by_name[tensor.name];
    if (!tensor.value || !weight) continue;
    tensor.value = with_indices_of(builder.graph(), tensor.value, weight);
    if (!tensor.value) {
      reject_state(
          fmt::format("the rules do not pick from its {} as from the model's", tensor.name),
          "let them treat both alike, whatever the dtype, or drop it");
    }
  }
  put_in_model_order(moved);
  return moved;
}

void FollowContext::require_order(bool of_source, bool of_result) const {
  if (of_source && !source.has_order) {
    reject_state(
        "it knows its parameters by position, and the source's format has lost their order" +
            source.why_no_order,
        "give `source.like` a description made from the model's code, which has the order");
  }
  if (of_result && result.order == MigratedWeights::Order::lost) {
    reject_state("it is loaded by position, and the order of the new parameters is not known",
                 "use a target that has the model's order: a torch file, or a description made "
                 "from the model's code");
  }
}

void reject_state(std::string message, std::string help) {
  reject(std::move(message), std::move(help), {}, Code::ambiguous_state);
}

}  // namespace regraft
