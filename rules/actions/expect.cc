#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/actions/context.h"

namespace regraft {
namespace {

Diagnostic unmet_expectation(const Args& args, std::string_view key, const std::string& finding) {
  return {.severity = args.boolean("warn") ? Severity::warning : Severity::error,
          .code = Code::expectation,
          .message = args.has("message") ? args.text("message") + ": " + finding : finding,
          .span = args.span(key)};
}

void expect_of_tensor(ActionContext& context, const Item& item, const Args& args) {
  const Expr value = item.tensor.value;
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == -1 || wanted == size; };
  if (args.has("shape") && !std::ranges::equal(args.integers("shape"), value->shape, fits)) {
    context.report(item, unmet_expectation(args, "shape",
                                           fmt::format("{} is {}, not {}", item.tensor.name,
                                                       shape_text(value->shape),
                                                       shape_text(args.integers("shape")))));
  }
  if (args.has("dtype") && !dtypes_agree(args.dtype("dtype"), value->dtype)) {
    context.report(item,
                   unmet_expectation(args, "dtype",
                                     fmt::format("{} is {}, not {}", item.tensor.name,
                                                 dtype_name(value->dtype), args.text("dtype"))));
  }
}

// Returns whether the expression used the tensor. If not, it need not be checked for the others.
bool expect_that(ActionContext& context, const Item& item, const Args& args) {
  const bool holds = args.holds("that");
  const bool is_per_tensor = context.scope().depends_on_tensor();
  if (!holds && is_per_tensor) {
    context.report(item, unmet_expectation(args, "that", "this is false of " + item.tensor.name));
  } else if (!holds) {
    Diagnostic failure = unmet_expectation(args, "that", "this is false");
    if (args.has("message")) failure.message = args.text("message");
    context.workspace().diagnostics.push_back(std::move(failure));
  }
  return is_per_tensor;
}

void expect_count(ActionContext& context, const Args& args) {
  if (!args.has("count") || args.integer("count") == std::ssize(context.items())) return;
  Diagnostic failure = unmet_expectation(
      args, "count",
      fmt::format("the rule selects {}, not {}", counted(std::ssize(context.items()), "tensor"),
                  args.integer("count")));
  std::vector<std::string> names;
  for (const Item& item : context.items()) names.push_back(item.tensor.name);
  if (!names.empty()) failure.help = "it selects " + list_text(names, 4);
  context.workspace().diagnostics.push_back(std::move(failure));
}

void lower_expect(ActionContext& context) {
  if (!context.items().empty()) {
    context.try_item(context.items().front(),
                     [&](const Args& args) { expect_count(context, args); });
  } else if (!context.is_optional()) {
    expect_count(context, context.rule_args());
  }
  bool check_each = true;
  for (const Item& item : context.items()) {
    context.pass(item);
    if (!item.tensor.value || item.tensor.failed) continue;
    context.try_item(item, [&](const Args& args) { expect_of_tensor(context, item, args); });
    if (!std::exchange(check_each, false)) continue;
    context.try_item(item,
                     [&](const Args& args) { check_each = expect_that(context, item, args); });
  }
}

void check_expect(const Arguments& arguments) {
  const auto is_given = [&](const char* key) { return arguments.has(key); };
  if (std::ranges::none_of(std::array{"count", "shape", "dtype", "that"}, is_given)) {
    reject("this expects nothing", "give count, shape, dtype or that");
  }
}

}  // namespace

std::vector<Action> expect_actions() {
  return {
      {.name = "expect",
       .help = "Changes nothing, and fails if the selection is not as expected.",
       .keys = {{"count", Kind::integer, kUnset, "How many tensors are selected."},
                {"shape", Kind::shape, kUnset, "The shape of each; -1 is any size."},
                {"dtype", Kind::dtype, kUnset, "The dtype of each.", {"float"}},
                {"that", Kind::formula, kUnset, "An expression that must be true."},
                {"message", Kind::text, kUnset, "What to say if it is not so."},
                {"warn", Kind::boolean, "false", "Gives a warning instead of an error."}},
       .all = lower_expect,
       .check = check_expect},
  };
}

}  // namespace regraft
