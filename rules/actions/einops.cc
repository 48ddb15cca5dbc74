#include <algorithm>

#include "rules/actions/arithmetic.h"
#include "rules/actions/context.h"
#include "rules/actions/einops_pattern.h"

namespace regraft {
namespace {

using Use = EinopsPattern::Use;

Shape sizes_of(const EinopsPattern& pattern, const std::vector<std::string>& factors) {
  Shape shape;
  for (const std::string& factor : factors) shape.push_back(pattern.sizes.at(factor));
  return checked_shape(shape);
}

Expr reduce_axes(Graph& graph, Expr input, const std::vector<int>& axes,
                 const std::string& operation) {
  if (axes.empty()) return input;
  if (operation == "mean") return mean_over(graph, input, axes, input->dtype);
  const auto is_empty = [&](int axis) { return input->shape[axis] == 0; };
  if (operation != "sum" && std::ranges::any_of(axes, is_empty)) {
    reject("an empty axis has no " + operation);
  }
  using Reduction = op::Reduce::Kind;
  const Reduction extreme = operation == "min" ? Reduction::min : Reduction::max;
  return graph.reduce(operation == "sum" ? Reduction::sum : extreme, to_working_dtype(graph, input),
                      axes);
}

// Splits the axes into factors, then reduces, permutes, repeats and merges them.
template <Use use>
void lower_einops(ActionContext& context, const Item& item, const Args& args) {
  Graph& graph = context.graph();
  const Expr input = item.tensor.value;
  const Json axes = args.value("axes");
  const EinopsPattern pattern = at(args.span("pattern"), [&] {
    return fit_einops(parse_einops(args.text("pattern"), use), input->shape,
                      axes.get<std::map<std::string, int64_t>>());
  });
  std::vector<std::string> left = factors_of(pattern.left);
  const std::vector<std::string> right = factors_of(pattern.right);

  Shape split = sizes_of(pattern, left);
  std::vector<int> order;
  for (const std::string& factor : right) {
    order.push_back(static_cast<int>(std::ranges::find(left, factor) - left.begin()));
    if (order.back() < std::ssize(left)) continue;
    left.push_back(factor);
    split.push_back(1);
  }
  std::vector<int> reduced_axes;
  for (int axis = 0; axis < std::ssize(left); ++axis) {
    if (std::ranges::count(order, axis) == 0) reduced_axes.push_back(axis);
  }
  order.insert(order.end(), reduced_axes.begin(), reduced_axes.end());

  Expr value = graph.reshape(input, checked_shape(split));
  if (use == Use::reduce) {
    value = round_to_dtype(graph, reduce_axes(graph, value, reduced_axes, args.text("op")),
                           input->dtype);
  }
  Shape repeated = sizes_of(pattern, right);
  repeated.resize(order.size(), 1);
  Shape merged;
  for (const auto& axis : pattern.right) merged.push_back(element_count(sizes_of(pattern, axis)));
  value = graph.broadcast(graph.permute(value, order), repeated);
  context.emit(item, graph.reshape(value, checked_shape(merged)));
}

template <Use use>
void check_einops(const Arguments& arguments) {
  if (const Json* text = arguments.constant("pattern")) {
    at(arguments.span("pattern"), [&] { return parse_einops(text_of(*text), use); });
  }
}

}  // namespace

std::vector<Action> einops_actions() {
  const Key pattern{"pattern", Kind::text, kRequired, "As in einops: '(h d) i -> h d i'."};
  const Key axes{"axes", Kind::integer_table, "{}", "The sizes that the shape does not tell."};
  const Key operation{
      "op", Kind::choice, kRequired, "The reduction.", {"mean", "sum", "min", "max"}};
  return {
      {.name = "rearrange",
       .help = "Splits, reorders and merges axes, as einops.rearrange.",
       .keys = {pattern, axes},
       .shorthand = "pattern",
       .each = lower_einops<Use::rearrange>,
       .must_have_effect = true,
       .check = check_einops<Use::rearrange>},
      {.name = "repeat",
       .help = "Repeats elements, as einops.repeat.",
       .keys = {pattern, axes},
       .shorthand = "pattern",
       .each = lower_einops<Use::repeat>,
       .must_have_effect = true,
       .check = check_einops<Use::repeat>},
      {.name = "reduce",
       .help = "Reduces axes, as einops.reduce.",
       .keys = {pattern, axes, operation},
       .each = lower_einops<Use::reduce>,
       .check = check_einops<Use::reduce>},
  };
}

}  // namespace regraft
