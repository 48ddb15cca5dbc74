
#include "engine/checkpoint/weights.h"
#include "rules/actions/arithmetic.h"
#include "rules/actions/context.h"
#include "rules/actions/initial_values.h"
#include "rules/syntax/initializers.h"

namespace regraft {
namespace {

// `initialize` and `add` take an initializer's keys among their own.
Keys with_initializer_keys(Keys keys, std::string_view method_fallback) {
  for (Key key : initializer_keys()) {
    if (key.name == "method") key.fallback = method_fallback;
    keys.push_back(std::move(key));
  }
  return keys;
}

Json initializer_of(const Args& args) {
  if (args.arguments().has("initialize")) return args.value("initialize");
  Json table = Json::object();
  for (const Key& key : initializer_keys()) {
    if (args.has(key.name)) table[key.name] = args.value(key.name);
  }
  return normalize_initializer(table);
}

void check_initializer(const Arguments& arguments) {
  if (arguments.has("initialize")) return;
  if (!arguments.has("method")) reject("this initializer has no method", "add `method: zeros`");
  std::vector<std::string> given;
  for (const Key& key : initializer_keys()) {
    if (arguments.has(key.name)) given.emplace_back(key.name);
  }
  if (const Json* method = arguments.constant("method")) {
    check_initializer_arguments(text_of(*method), given);
  }
}

void emit_initialized(ActionContext& context, Item result, const Json& initializer,
                      const Shape& shape, DType dtype, const std::string& reason = {}) {
  Workspace& workspace = context.workspace();
  Tensor& tensor = result.tensor;
  tensor.value =
      initial_value(workspace, initializer, tensor.name, shape, workspace.concrete(dtype));
  tensor.identity = workspace.arena.fresh_identity();
  tensor.extra.reset();
  tensor.failed = false;
  tensor.lineage.changes.clear();
  context.emit(std::move(result), initializer_text(initializer) + reason);
}

// A value that is no tensor can only come from the target. For other methods it is passed over.
void take_extra_from_target(ActionContext& context, Item item, const Json& initializer) {
  if (initializer["method"] != "target") return context.pass(item);
  if (!item.tensor.is_vacant()) context.drop(item, "it is initialized afresh");
  item.tensor.value = nullptr;
  item.tensor.extra = context.workspace().target->find(item.tensor.name)->node;
  item.tensor.is_extra_from_target = true;
  item.tensor.lineage = {};
  context.emit(std::move(item), "the target's value");
}

void initialize_item(ActionContext& context, const Item& item, const Args& args) {
  const bool has_target = context.workspace().target != nullptr;
  const std::string existing =
      args.has("existing") || has_target ? text_of(args.value("existing")) : "replace";
  const bool has_value = !item.tensor.is_vacant();
  if (has_value && (existing == "keep" || (item.tensor.failed && !item.tensor.value) ||
                    (item.tensor.extra && existing != "replace"))) {
    context.pass(item);
    return;
  }
  if (has_value && existing != "replace") {
    reject("it has a value already",
           "add `existing: keep` or `existing: replace` to the initializer", {}, Code::already_set);
  }
  if (const TargetTensor* wanted =
          has_target ? context.workspace().target->find(item.tensor.name) : nullptr;
      wanted && !wanted->value) {
    return take_extra_from_target(context, item, initializer_of(args));
  }
  const Expr like = has_target ? context.target_of(item) : item.tensor.value;
  if (has_value) context.drop(item, "it is initialized afresh");
  Item result = item;
  result.tensor.is_fallback = existing == "keep";
  emit_initialized(context, std::move(result), initializer_of(args), like->shape, like->dtype);
}

void lower_initialize(ActionContext& context) {
  for (const Item& item : context.items()) {
    context.with_item(item, [&](const Args& args) { initialize_item(context, item, args); });
  }
}

void copy_or_replace(ActionContext& context, const Item& item, const Args& args) {
  const Tensor& tensor = item.tensor;
  const TargetTensor* wanted = context.workspace().target->find(tensor.name);
  if (!wanted) {
    context.drop(item, "the target lacks it");
    return;
  }
  if (tensor.is_vacant() && !wanted->value && args.value("else") != "none") {
    return take_extra_from_target(context, item, args.value("else"));
  }
  if (tensor.failed || tensor.extra || !wanted->value ||
      (tensor.value && is_extra_state(tensor.name))) {
    context.pass(item);
    return;
  }
  const Expr like = wanted->value;
  if (tensor.value && tensor.value->shape == like->shape) {
    const bool agrees = like->dtype == DType::any_float && is_floating(tensor.value->dtype);
    const DType dtype = agrees ? tensor.value->dtype : context.workspace().concrete(like->dtype);
    context.emit(item, checked_cast(context.graph(), tensor.value, dtype));
    return;
  }
  if (tensor.value) context.drop(item, "the target has " + shape_text(like->shape));
  const Json otherwise = args.value("else");
  if (otherwise == "none") return;
  Item result = item;
  result.tensor.is_fallback = true;
  emit_initialized(context, std::move(result), otherwise, like->shape, like->dtype,
                   tensor.value ? ", since the source has " + shape_text(tensor.value->shape)
                                : ", since the source lacks it");
}

void lower_copy_if_shape_equal(ActionContext& context) {
  if (!context.workspace().target) {
    reject("copy-if-shape-equal needs a target", "name one in the recipe, or give --target");
  }
  for (const Item& item : context.items()) {
    context.with_item(item, [&](const Args& args) { copy_or_replace(context, item, args); });
  }
}

void add_beside(ActionContext& context, const Item& item, const Args& args) {
  const Expr beside = item.tensor.value;
  Item result{
      .tensor = {.name = context.name(item, "name")}, .found = item.found, .place = item.place};
  const Json shape = args.value("shape");
  if (shape.is_null() && !beside) reject_recipe("with no `match`, add needs a shape");
  DType dtype = beside ? beside->dtype : DType::any_float;
  if (shape == "target") dtype = context.target_of(result)->dtype;
  if (args.has("dtype")) dtype = args.dtype("dtype");
  Shape sizes = shape.is_array() ? shape.get<Shape>() : Shape();
  if (!shape.is_array()) sizes = (shape.is_null() ? beside : context.target_of(result))->shape;
  emit_initialized(context, std::move(result), initializer_of(args), checked_shape(sizes), dtype);
}

void lower_add(ActionContext& context) {
  for (const Item& item : context.items()) {
    if (item.tensor.extra) {
      context.pass(item);
    } else {
      context.with_item(item, [&](const Args& args) { add_beside(context, item, args); });
    }
  }
}

}  // namespace

std::vector<Action> initializer_actions() {
  return {
      {.name = "initialize",
       .help = "Gives the target's names fresh values. With no target, replaces selected tensors.",
       .keys = with_initializer_keys(
           {{"initialize", Kind::initializer, kUnset, "A method with no arguments."},
            {"existing",
             Kind::choice,
             kUnset,
             "What to do where there is a value already. Default: an error.",
             {"keep", "replace", "error"}}},
           kUnset),
       .shorthand = "initialize",
       .all = lower_initialize,
       .selects = Action::Selects::target,
       .check = check_initializer},
      {.name = "copy-if-shape-equal",
       .help = "Keeps the tensors whose shape is the target's, and drops or replaces the others.",
       .keys = {{"copy-if-shape-equal", Kind::yes, kUnset, "The others get the target's values."},
                {"else",
                 Kind::initializer,
                 R"("target")",
                 "For target names left without a value. `none` leaves them to later rules.",
                 {"none"}}},
       .shorthand = "copy-if-shape-equal",
       .all = lower_copy_if_shape_equal,
       .selects = Action::Selects::both},
      {.name = "add",
       .help = "A new tensor beside each selected one. With no `match` it runs once.",
       .keys = with_initializer_keys(
           {{"name", Kind::name, kRequired, "The new tensor's name."},
            {"shape", Kind::shape, kUnset, "Default: the selected tensor's.", {"target"}},
            {"dtype", Kind::dtype, kUnset, "Default: the selected tensor's."}},
           kRequired),
       .all = lower_add,
       .selects = Action::Selects::tensors_or_one,
       .keeps_original = true,
       .check = check_initializer},
  };
}

}  // namespace regraft
