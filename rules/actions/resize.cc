#include <fmt/format.h>

#include <algorithm>

#include "rules/actions/arithmetic.h"
#include "rules/actions/context.h"
#include "rules/actions/initial_values.h"
#include "rules/syntax/initializers.h"

namespace regraft {
namespace {

Shape wanted_shape(ActionContext& context, const Item& item, const Args& args) {
  const Shape& old = item.tensor.value->shape;
  const Json given = args.value("shape");
  Shape shape = given == "target" ? context.target_of(item)->shape : given.get<Shape>();
  if (shape.size() != old.size()) {
    reject(fmt::format("{} has another number of axes", shape_text(shape)),
           "`reshape` changes the rank", args.span("shape"));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1) shape[axis] = old[axis];
  }
  return checked_shape(shape);
}

// Returns a tensor of the whole new shape, from which the padding is sliced.
Expr padding_source(ActionContext& context, const Item& item, const Json& fill, Expr cropped,
                    const Shape& shape) {
  if (fill != "mean") {
    return initial_value(context.workspace(), fill, item.tensor.name, shape, cropped->dtype);
  }
  std::vector<int> growing;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > cropped->shape[axis]) growing.push_back(axis);
  }
  if (growing.size() > 1) reject("`fill: mean` needs just one axis to grow", "resize twice");
  Graph& graph = context.graph();
  const Expr mean = mean_over(graph, cropped, growing, cropped->dtype);
  return graph.broadcast(round_to_dtype(graph, mean, cropped->dtype), shape);
}

void lower_resize(ActionContext& context, const Item& item, const Args& args) {
  Graph& graph = context.graph();
  const Shape shape = wanted_shape(context, item, args);
  const std::string side = args.text("at");
  const auto leading_part = [&](int64_t difference) -> int64_t {
    if (side == "end" || difference < 0) return 0;
    return side == "start" ? difference : difference / 2;
  };
  const int rank = static_cast<int>(shape.size());

  Expr value = item.tensor.value;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t old = value->shape[axis];
    value = graph.slice(value, axis, leading_part(old - shape[axis]), std::min(old, shape[axis]));
  }
  if (value->shape == shape) {
    context.emit(item, value);
    return;
  }
  const Json fill = args.value("fill");
  const Expr whole = padding_source(context, item, fill, value, shape);
  for (int axis = 0; axis < rank; ++axis) {
    // Axes before this one have grown already, and those after it have not.
    Expr band = whole;
    for (int later = axis + 1; later < rank; ++later) {
      const int64_t kept = value->shape[later];
      band = graph.slice(band, later, leading_part(shape[later] - kept), kept);
    }
    const int64_t start = leading_part(shape[axis] - value->shape[axis]);
    const int64_t end = start + value->shape[axis];
    value = graph.concat(
        {graph.slice(band, axis, 0, start), value, graph.slice(band, axis, end, shape[axis] - end)},
        axis);
  }
  context.emit(item, value,
               "padded with " + (fill == "mean" ? "the mean" : initializer_text(fill)));
}

}  // namespace

std::vector<Action> resize_actions() {
  return {
      {.name = "resize",
       .help = "Crops or pads each axis.",
       .keys = {{"shape", Kind::shape, kRequired, "The new shape; -1 keeps an axis.", {"target"}},
                {"fill",
                 Kind::initializer,
                 R"("zeros")",
                 "An initializer, or the mean along the one axis that grows.",
                 {"mean"}},
                {"at",
                 Kind::choice,
                 R"("end")",
                 "Where an axis is cropped or padded.",
                 {"end", "start", "center"}}},
       .shorthand = "shape",
       .each = lower_resize,
       .must_have_effect = true},
  };
}

}  // namespace regraft
