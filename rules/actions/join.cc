#include <fmt/format.h>

#include <algorithm>

#include "engine/core/checked.h"
#include "rules/actions/arithmetic.h"
#include "rules/actions/groups.h"
#include "rules/actions/shapes.h"

namespace regraft {
namespace {

using Join = Expr (*)(Graph&, const Group&, const Args&);

// The members' values, which must agree in dtype, and in shape but for `free_axis`.
std::vector<Expr> member_values(const Group& group, std::optional<int> free_axis = {}) {
  const Expr first = group.first->tensor.value;
  std::vector<Expr> values;
  for (const Item* member : group.members) {
    const Expr value = member->tensor.value;
    if (value->dtype != first->dtype) {
      reject(fmt::format("it is {}, but {} is {}", dtype_name(first->dtype), member->tensor.name,
                         dtype_name(value->dtype)),
             "cast them to one dtype first");
    }
    const bool fits =
        free_axis && value->shape.size() == first->shape.size()
            ? without_axis(value->shape, *free_axis) == without_axis(first->shape, *free_axis)
            : value->shape == first->shape;
    if (!fits)
      reject(fmt::format("it does not fit {} {}", member->tensor.name, shape_text(value->shape)));
    values.push_back(value);
  }
  return values;
}

Expr checked_concat(Graph& graph, const std::vector<Expr>& values, int axis) {
  Shape shape = values.front()->shape;
  shape[axis] = 0;
  for (const Expr value : values)
    shape[axis] = checked_add(shape[axis], value->shape[axis]).value_or(-1);
  checked_shape(shape);
  return graph.concat(values, axis);
}

Expr join_concat(Graph& graph, const Group& group, const Args& args) {
  const int axis = axis_of(args, "dim", group.first->tensor.value->shape.size());
  return checked_concat(graph, member_values(group, axis), axis);
}

Expr join_stack(Graph& graph, const Group& group, const Args& args) {
  Shape shape = group.first->tensor.value->shape;
  const int axis = axis_of(args, "dim", shape.size() + 1);
  shape.insert(shape.begin() + axis, 1);
  std::vector<Expr> values = member_values(group);
  for (Expr& value : values) value = graph.reshape(value, shape);
  return checked_concat(graph, values, axis);
}

Expr join_dedupe(Graph& graph, const Group& group, const Args& /*args*/) {
  return graph.assert_equal(member_values(group));
}

Expr join_average(Graph& graph, const Group& group, const Args& /*args*/) {
  if (group.members.size() > 1 && std::ranges::any_of(group.members, [](const Item* each) {
        return each->tensor.holds_codes();
      }))
    reject_mixed_codes();
  return average_of(graph, member_values(group));
}

template <Join join, bool order_matters>
void lower_join(ActionContext& context) {
  join_groups(context, order_matters, [&](const Group& group, const Args& args, Tensor& result) {
    result.value = join(context.graph(), group, args);
  });
}

}  // namespace

std::vector<Action> join_actions() {
  const Key dim{"dim", Kind::integer, "0", "The axis to join along."};
  const Key into{"into", Kind::name, kRequired, "Tensors that get the same name form a group."};
  const Key order{"order", Kind::texts, kUnset,
                  "The captured texts that tell members apart, in order. Numbers need none."};
  return {
      {.name = "concat",
       .help = "Joins a group along an axis.",
       .keys = {dim, into, order},
       .all = lower_join<join_concat, true>},
      {.name = "stack",
       .help = "Joins a group along a new axis.",
       .keys = {dim, into, order},
       .all = lower_join<join_stack, true>},
      {.name = "dedupe",
       .help = "Keeps one of a group. Applying fails if their bits differ.",
       .keys = {into, order},
       .all = lower_join<join_dedupe, false>},
      {.name = "average",
       .help = "Sums a group in order, then multiplies by 1/N. Integers come from the first.",
       .keys = {into, order},
       .all = lower_join<join_average, false>},
      merge_action(into, order),
  };
}

}  // namespace regraft
