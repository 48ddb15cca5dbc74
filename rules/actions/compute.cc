#include <fmt/format.h>

#include "rules/actions/arithmetic.h"
#include "rules/actions/context.h"
#include "rules/actions/tensor_algebra.h"
#include "rules/syntax/known_names.h"

namespace regraft {
namespace {

// Defines the variables of `with`, and returns their tensors.
std::vector<WorkingSet::Iterator> bind_operands(ActionContext& context, const Item& item) {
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
    context.scope().define(with->variables[i], Operand::of_tensor(place->value));
    places.push_back(place);
  }
  return places;
}

void lower_compute(ActionContext& context, const Item& item, const Args& args) {
  context.scope().define("x", Operand::of_tensor(item.tensor.value));
  Item result = item;
  std::vector<const Lineage*> lineages = {&item.tensor.lineage};
  const std::vector<WorkingSet::Iterator> operands = bind_operands(context, item);
  if (context.arguments().has("into")) result.tensor.name = context.name(item, "into");
  DType dtype = item.tensor.value->dtype;
  for (const WorkingSet::Iterator& operand : operands) {
    lineages.push_back(&operand->lineage);
    result.tensor.identity = derive_identity(result.tensor.identity, operand->identity);
    result.tensor.failed |= operand->failed;
    if (operand->name != result.tensor.name) continue;
    dtype = operand->value->dtype;
    result.tensor.buffer = operand->buffer;
    result.place = operand;
    result.replaces = true;
  }
  if (result.tensor.failed) {
    context.pass(std::move(result));
    return;
  }
  if (args.has("dtype")) {
    dtype = args.dtype("dtype");
  } else if (is_float8(dtype)) {
    reject(fmt::format("the result would be rounded to {}", dtype_name(dtype)),
           "say which dtype you want, as in `dtype: bfloat16`");
  }
  Graph& graph = context.graph();
  const TensorAlgebra algebra(context.scope(), graph, dtype);
  const Operand value = Args(context.arguments(), algebra).formula("value");
  if (!value.tensor()) {
    reject_recipe("this expression gives no tensor", "use x in it, or `initialize` for a constant",
                  args.span("value"));
  }
  const bool asks_for_bool = dtype == DType::boolean && args.has("dtype");
  result.tensor.value = asks_for_bool ? checked_cast(graph, value.tensor(), dtype)
                                      : round_to_dtype(graph, value.tensor(), dtype);
  result.tensor.lineage = join_lineages(lineages);
  context.emit(std::move(result));
}

void check_compute(const Arguments& arguments) {
  const Argument* with = arguments.find("with");
  if (!with) return;
  for (const std::string& variable : with->variables) {
    if (variable == "x") reject("x is the selected tensor", "choose another name", with->span);
    at(with->span, [&] { check_not_reserved(variable, "variable"); });
  }
}

}  // namespace

std::vector<Action> compute_actions() {
  return {
      {.name = "compute",
       .help = "A formula over the selected tensor, x, and others.",
       .keys = {{"value", Kind::formula, kRequired, "The formula."},
                {"with", Kind::name_table, kUnset, "More variables, each with a name template."},
                {"into", Kind::name, kUnset, "The result's name. It may replace a `with` tensor."},
                {"dtype", Kind::dtype, kUnset, "Default: that of the tensor replaced, else of x."}},
       .shorthand = "value",
       .each = lower_compute,
       .check = check_compute,
       .variables = {"x"}},
  };
}

}  // namespace regraft
