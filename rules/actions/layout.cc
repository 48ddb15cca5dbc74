#include <fmt/format.h>

#include <algorithm>

#include "rules/actions/context.h"
#include "rules/actions/shapes.h"
#include "rules/syntax/operators.h"

namespace regraft {
namespace {

std::vector<int> resolve_order(const Json& axes, size_t rank) {
  std::vector<int64_t> named;
  for (const Json& axis : axes) {
    if (axis.is_number()) named.push_back(axis.get<int64_t>());
  }
  if (axes.size() - named.size() > 1) reject_recipe("... may stand only once");
  if (named.size() == axes.size() && named.size() != rank) {
    reject(
        fmt::format("{} is an order for {} axes", quote(axes), named.size()),
        fmt::format("add `where: ndim == {}`, or let ... stand for the other axes", named.size()));
  }
  const std::vector<int> taken = distinct_axes(named, rank);
  std::vector<int> order;
  for (const Json& axis : axes) {
    if (axis.is_number()) order.push_back(checked_axis(axis.get<int64_t>(), rank));
    for (int other = 0; !axis.is_number() && other < static_cast<int>(rank); ++other) {
      if (!std::ranges::binary_search(taken, other)) order.push_back(other);
    }
  }
  return order;
}

void check_order(const Json& axes) {
  const bool is_open = std::find(axes.begin(), axes.end(), "...") != axes.end();
  if (std::ranges::is_sorted(resolve_order(axes, is_open ? 2 * kMaxRank : axes.size()))) {
    reject_recipe(fmt::format("the order {} changes nothing", quote(axes)),
                  "list the axes in their new order, as for permute: [1, 0] swaps two");
  }
}

void check_transpose(const Arguments& arguments) {
  const Json* axes = arguments.constant("transpose");
  if (axes && axes->is_array()) check_order(*axes);
}

void lower_transpose(ActionContext& context, const Item& item, const Args& args) {
  const size_t rank = item.tensor.value->shape.size();
  const Json axes = args.value("transpose");
  if (axes == true && rank != 2) {
    reject("`transpose: true` needs a 2-D tensor",
           "add `where: ndim == 2`, or list the axes in their new order");
  }
  const std::vector<int> order = axes == true ? std::vector{1, 0} : resolve_order(axes, rank);
  context.emit(item, context.graph().permute(item.tensor.value, order));
}

void lower_reshape(ActionContext& context, const Item& item, const Args& args) {
  const Json shape = args.value("reshape");
  context.emit(item, checked_reshape(
                         context.graph(), item.tensor.value,
                         shape == "target" ? context.target_of(item)->shape : shape.get<Shape>()));
}

void lower_flip(ActionContext& context, const Item& item, const Args& args) {
  Expr value = item.tensor.value;
  for (const int axis : distinct_axes(args.integers("flip"), value->shape.size())) {
    value = context.graph().slice(value, axis, value->shape[axis] - 1, value->shape[axis], -1);
  }
  context.emit(item, value);
}

void lower_slice(ActionContext& context, const Item& item, const Args& args) {
  const Expr value = item.tensor.value;
  const int axis = axis_of(args, "dim", value->shape.size());
  const int64_t length = value->shape[axis];
  for (const char* key : {"start", "stop"}) {
    if (args.has(key) && (args.integer(key) > length || args.integer(key) < -length)) {
      reject(fmt::format("{} {} is past the end of axis {}", key, args.integer(key), axis),
             "`resize` pads an axis", args.span(key));
    }
  }
  const SliceRange range = resolve_slice(
      Json::array({args.value("start"), args.value("stop"), args.value("step")}), length);
  context.emit(item, context.graph().slice(value, axis, range.start, range.count, range.step));
}

}  // namespace

std::vector<Action> layout_actions() {
  return {
      {.name = "transpose",
       .help = "`true` swaps the axes of a matrix. A list is an order, as for permute.",
       .keys = {{"transpose", Kind::axis_order, kRequired, "... stands for the axes not named."}},
       .shorthand = "transpose",
       .each = lower_transpose,
       .must_have_effect = true,
       .check = check_transpose},
      {.name = "reshape",
       .help = "The same elements in the same order, in a new shape.",
       .keys = {{"reshape", Kind::shape, kRequired, "One size may be -1.", {"target"}}},
       .shorthand = "reshape",
       .each = lower_reshape,
       .must_have_effect = true},
      {.name = "flip",
       .help = "Reverses axes.",
       .keys = {{"flip", Kind::integers, kRequired, "The axes."}},
       .shorthand = "flip",
       .each = lower_flip,
       .must_have_effect = true},
      {.name = "slice",
       .help = "As a Python slice, but a bound past the end is an error.",
       .keys = {{"dim", Kind::integer, "0", "The axis."},
                {"start", Kind::integer, kUnset, "The first index."},
                {"stop", Kind::integer, kUnset, "The index to stop before."},
                {"step", Kind::integer, "1", "The distance between indices."}},
       .each = lower_slice,
       .must_have_effect = true},
  };
}

}  // namespace regraft
