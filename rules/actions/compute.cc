// The actions that evaluate a formula on tensors.

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/actions/arithmetic.h"
#include "rules/actions/context.h"
#include "rules/actions/tensor_algebra.h"
#include "rules/syntax/known_names.h"

namespace regraft {
namespace {

// One that dequantizes by hand gets the dtype that a cast of everything would have given it.
Expr operand_value(Graph& graph, const Tensor& tensor) {
  return checked_cast(graph, tensor.value, tensor.skipped_cast.value_or(tensor.value->dtype));
}

// Codes that meet a scale are a plain weight. If they meet anything else, they are spoilt.
void combine_roles(Tensor& result, const std::vector<const Tensor*>& operands) {
  result.skipped_cast.reset();
  const auto codes = std::ranges::find_if(operands, &Tensor::holds_codes);
  if (codes == operands.end()) return;
  const auto is_foreign = [&](const Tensor* each) {
    return each->role == Role::mixed_codes || !each->part_of ||
           (each->holds_codes() && each->part_of != (*codes)->part_of);
  };
  const bool is_scaled = std::ranges::count(operands, Role::scale, &Tensor::role) > 0;
  result.part_of = is_scaled ? nullptr : (*codes)->part_of;
  result.role = is_scaled                                   ? Role::plain
                : std::ranges::any_of(operands, is_foreign) ? Role::mixed_codes
                                                            : Role::computed_codes;
}

// Defines x and the variables of `with`, and returns the tensors of the latter.
std::vector<WorkingSet::Iterator> bind_operands(ActionContext& context, const Item& item) {
  context.scope().define("x", Operand::of_tensor(operand_value(context.graph(), item.tensor)));
  const Argument* with = context.arguments().find("with");
  WorkingSet& tensors = context.workspace().tensors;
  std::vector<WorkingSet::Iterator> places;
  for (size_t i = 0; with && i < with->variables.size(); ++i) {
    const std::string name = context.name(item, "with", i);
    const auto place = tensors.find(name);
    if (place == tensors.end() || !place->value) {
      reject(fmt::format("there is no tensor {} for {}", name, with->variables[i]),
             context.workspace().nearest_help(name), with->span);
    }
    context.scope().define(with->variables[i],
                           Operand::of_tensor(operand_value(context.graph(), *place)));
    places.push_back(place);
  }
  return places;
}

Expr evaluate_formula(const ActionContext& context, const TensorAlgebra& algebra, const char* key) {
  const Expr value = Args(context.arguments(), algebra).formula(key).tensor();
  if (!value) {
    reject_recipe("this expression gives no tensor", "use x in it, or `initialize` for a constant",
                  context.arguments().span(key));
  }
  return value;
}

void lower_compute(ActionContext& context, const Item& item, const Args& args) {
  Item result = item;
  std::vector<const Lineage*> lineages = {&item.tensor.lineage};
  const std::vector<WorkingSet::Iterator> operands = bind_operands(context, item);
  if (context.arguments().has("into")) result.tensor.name = context.name(item, "into");
  Graph& graph = context.graph();
  DType dtype = operand_value(graph, item.tensor)->dtype;
  std::vector<const Tensor*> tensors = {&item.tensor};
  for (const WorkingSet::Iterator& operand : operands) {
    tensors.push_back(&*operand);
    lineages.push_back(&operand->lineage);
    result.tensor.identity = derive_identity(result.tensor.identity, operand->identity);
    result.tensor.failed |= operand->failed;
    if (operand->name != result.tensor.name) continue;
    dtype = operand_value(graph, *operand)->dtype;
    result.tensor.role = operand->role;
    result.tensor.part_of = operand->part_of;
    result.tensor.buffer = operand->buffer;
    result.place = operand;
    result.replaces = true;
  }
  if (result.tensor.failed) {
    context.pass(std::move(result));
    return;
  }
  combine_roles(result.tensor, tensors);
  if (args.has("dtype")) {
    dtype = args.dtype("dtype");
  } else if (is_float8(dtype) && result.tensor.holds_codes()) {
    refuse_quantized("it holds codes, which mean nothing without their scales", kThroughPlainHelp);
  } else if (is_float8(dtype)) {
    reject(fmt::format("the result would be rounded to {}", dtype_name(dtype)),
           "say which dtype you want, as in `dtype: bfloat16`");
  }
  const TensorAlgebra algebra(context.scope(), graph, dtype);
  const Expr value = evaluate_formula(context, algebra, "value");
  const bool asks_for_bool = dtype == DType::boolean && args.has("dtype");
  const auto is_float = [](const auto& operand) { return is_floating(operand->value->dtype); };
  if (dtype == DType::boolean && !asks_for_bool && is_floating(value->dtype) &&
      std::ranges::any_of(operands, is_float))
    reject("the result would be rounded to bool",
           "say which dtype you want, as in `dtype: float32`");
  result.tensor.value = asks_for_bool ? checked_cast(graph, value, dtype) : algebra.rounded(value);
  result.tensor.lineage = join_lineages(lineages);
  context.emit(std::move(result));
}

void take_listed(ActionContext& context, const Item& item, const Args& args, int axis) {
  const Expr value = item.tensor.value;
  std::vector<int64_t> indices = args.integers("indices");
  for (const int64_t index : indices) {
    if (index >= 0 && index < value->shape[axis]) continue;
    reject(fmt::format("axis {} has no index {}", axis, index),
           fmt::format("indices run from 0 to shape[{}] - 1", axis), args.span("indices"));
  }
  Shape shape = value->shape;
  shape[axis] = std::ssize(indices);
  checked_shape(shape);
  context.emit(item, context.graph().gather(value, axis, std::move(indices)));
}

// The scores choose among the tensor's values, and add none, so they are not among its origins.
void take_top(ActionContext& context, const Item& item, const Args& args, int axis) {
  const std::vector<WorkingSet::Iterator> operands = bind_operands(context, item);
  if (std::ranges::any_of(operands, [](const auto& operand) { return operand->failed; })) {
    Item result = item;
    result.tensor.failed = true;
    return context.pass(std::move(result));
  }
  const Expr value = item.tensor.value;
  const int64_t length = value->shape[axis];
  const int64_t count = args.integer("top");
  if (count < 1 || count > length) {
    reject(fmt::format("cannot keep the top {} of the {} indices of axis {}", count, length, axis),
           "", args.span("top"));
  }
  Graph& graph = context.graph();
  const Expr scores =
      evaluate_formula(context, TensorAlgebra(context.scope(), graph, DType::float64), "by");
  if (element_count(scores->shape) != length ||
      (length > 1 && std::ranges::count(scores->shape, length) == 0)) {
    reject(fmt::format("axis {} needs {}, and `by` gives {}", axis, counted(length, "score"),
                       shape_text(scores->shape)),
           "reduce over the other axes: norm(x, 1) scores the rows of a matrix", args.span("by"));
  }
  if (count == length) return context.pass(item);
  const Expr indices =
      graph.top_k(to_working_dtype(graph, graph.reshape(scores, {length})), count, true);
  context.emit(item, graph.lookup(value, axis, indices), fmt::format("the top {}", count));
}

void lower_take(ActionContext& context, const Item& item, const Args& args) {
  const int axis = axis_of(args, "dim", item.tensor.value->shape.size());
  const bool is_listed = args.has("indices");
  if (is_listed == args.has("top")) reject_recipe("take needs either indices, or top and by");
  (is_listed ? take_listed : take_top)(context, item, args, axis);
}

void check_variables(const Arguments& arguments) {
  const Argument* with = arguments.find("with");
  if (!with) return;
  for (const std::string& variable : with->variables) {
    if (variable == "x") reject("x is the selected tensor", "choose another name", with->span);
    at(with->span, [&] { check_not_reserved(variable, "variable"); });
  }
}

void check_take(const Arguments& arguments) {
  const bool is_top = arguments.has("top");
  if (is_top != arguments.has("by") ||
      (!is_top && (arguments.has("with") || !arguments.has("indices"))))
    reject("take needs either indices, or top and by", "as in {dim: 0, top: 96, by: 'norm(x, 1)'}");
  check_variables(arguments);
}

}  // namespace

std::vector<Action> compute_actions() {
  const Key with{"with", Kind::name_table, kUnset, "More variables, each with a name template."};
  return {
      {.name = "compute",
       .help = "A formula over the selected tensor, x, and others.",
       .keys = {{"value", Kind::formula, kRequired, "The formula."},
                with,
                {"into", Kind::name, kUnset, "The result's name. It may replace a `with` tensor."},
                {"dtype", Kind::dtype, kUnset, "Default: that of the tensor replaced, else of x."}},
       .shorthand = "value",
       .each = lower_compute,
       .check = check_variables,
       .variables = {"x"}},
      {.name = "take",
       .help = "As index_select, with the indices listed or chosen by a score.",
       .keys = {{"dim", Kind::integer, "0", "The axis."},
                {"indices", Kind::integers, kUnset, "The indices, in their new order."},
                {"top", Kind::integer, kUnset, "How many indices to keep, in their old order."},
                {"by", Kind::formula, kUnset, "A formula that gives each index a score."},
                with},
       .each = lower_take,
       .must_have_effect = true,
       .check = check_take,
       .variables = {"x"}},
  };
}

}  // namespace regraft
