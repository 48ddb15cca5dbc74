#include "rules/syntax/scope.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/core/text.h"
#include "rules/syntax/functions.h"
#include "rules/syntax/operators.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

bool holds_tensor(std::span<const Operand> operands) {
  return std::ranges::any_of(operands, [](const Operand& operand) { return operand.tensor(); });
}

std::vector<Operand> evaluate_parts(const Expression& expression, const Scope& scope) {
  std::vector<Operand> operands;
  operands.reserve(expression.parts.size());
  for (const Expression& part : expression.parts) operands.push_back(evaluate(part, scope));
  return operands;
}

Operand make_container(const Expression& expression, const Scope& scope) {
  const bool is_list = expression.kind == Expression::Kind::list;
  Json container = is_list ? Json::array() : Json::object();
  std::optional<std::string> key;
  for (const Expression& part : expression.parts) {
    const Operand item = evaluate(part, scope);
    if (item.tensor()) reject("a list or dict cannot hold a tensor");
    if (is_list) {
      container.push_back(item.data());
    } else if (key) {
      container[*key] = item.data();
      key.reset();
    } else {
      key = text_of(item.data());
    }
    if (item.data().is_structured()) check_size(container);
  }
  check_size(container);
  return Operand(std::move(container));
}

Operand make_slice(const Expression& expression, const Scope& scope) {
  Json bounds = Json::array();
  for (const Operand& bound : evaluate_parts(expression, scope)) {
    bounds.push_back(bound.data().is_null() && !bound.tensor() ? Json() : Json(bound.integer()));
  }
  return Operand(std::move(bounds));
}

Operand subscript(const Expression& expression, const Scope& scope) {
  const std::vector<Operand> operands = evaluate_parts(expression, scope);
  const auto is_slice = [&](size_t i) {
    return expression.parts[i].kind == Expression::Kind::slice;
  };
  if (!operands[0].tensor()) {
    if (operands.size() > 2) reject("only a tensor takes several indices");
    if (operands[1].tensor()) reject("only a tensor takes a tensor as its index");
    return is_slice(1) ? slice_of(operands[0], operands[1].data())
                       : item_of(operands[0], operands[1], expression.parts[0].text);
  }
  std::vector<Operand> arguments = {operands[0]};
  Json indices = Json::array();
  for (size_t i = 1; i < operands.size(); ++i) {
    const Json& index = operands[i].data();
    const bool as_is = is_slice(i) || index == "..." || index.is_null();
    if (operands[i].tensor()) arguments.push_back(operands[i]);
    if (operands[i].tensor() || (index.is_array() && !as_is)) {
      indices.push_back({{"picks", index}});
    } else {
      indices.push_back(as_is ? index : Json(operands[i].integer()));
    }
  }
  arguments.emplace_back(std::move(indices));
  return scope.apply_to_tensors("[]", arguments);
}

Operand compare_chain(const Expression& expression, const Scope& scope) {
  Operand left = evaluate(expression.parts[0], scope);
  Operand all(true);
  size_t next = 1;
  for (const std::string& symbol : split(expression.text, ',')) {
    Operand right = evaluate(expression.parts[next++], scope);
    if (left.tensor() || right.tensor()) {
      const Operand holds = scope.apply_to_tensors(symbol, std::array{left, right});
      all = all.tensor() ? scope.apply_to_tensors("&", std::array{all, holds}) : holds;
    } else if (!compare(symbol, left, right)) {
      return Operand(false);
    }
    left = std::move(right);
  }
  return all;
}

Operand call(const Expression& expression, const Scope& scope) {
  const std::string& name = expression.text;
  if (takes_group(name)) return scope.ask(name, expression.parts[0].text);
  const std::vector<Operand> operands = evaluate_parts(expression, scope);
  if (holds_tensor(operands)) return scope.apply_to_tensors(name, operands);
  if (takes_tensor_name(name)) return scope.ask(name, text_of(operands[0].data()));
  return call_function(name, operands);
}

Operand arithmetic(const Expression& expression, const Scope& scope) {
  const std::vector<Operand> operands = evaluate_parts(expression, scope);
  if (expression.text == "not") return Operand(!operands[0].truth());
  if (holds_tensor(operands)) return scope.apply_to_tensors(expression.text, operands);
  if (operands.size() == 2) return calculate(expression.text, operands[0], operands[1]);
  return calculate("*", Operand(operands[0].number()), Operand(expression.text == "-" ? -1 : 1));
}

}  // namespace

Operand Scope::value_of(const std::string& name) const {
  if (!outer_) reject_recipe(fmt::format("{} has no value here", name));
  return outer_->value_of(name);
}

Operand Scope::ask(const std::string& function, const std::string& argument) const {
  if (!outer_) reject_recipe(fmt::format("{}() can be used only in a rule", function));
  return outer_->ask(function, argument);
}

Operand Scope::apply_to_tensors(std::string_view operation,
                                std::span<const Operand> operands) const {
  if (!outer_) reject_recipe("tensors can be used only in compute");
  return outer_->apply_to_tensors(operation, operands);
}

Operand evaluate(const Expression& expression, const Scope& scope) {
  using Kind = Expression::Kind;
  const auto part = [&](size_t i) { return evaluate(expression.parts[i], scope); };
  switch (expression.kind) {
    case Kind::literal:
      return expression.literal.value();
    case Kind::name:
      return scope.value_of(expression.text);
    case Kind::list:
    case Kind::dict:
      return make_container(expression, scope);
    case Kind::unary:
    case Kind::binary:
      return arithmetic(expression, scope);
    case Kind::logical: {
      const Operand left = part(0);
      return left.truth() == (expression.text == "or") ? left : part(1);
    }
    case Kind::comparison:
      return compare_chain(expression, scope);
    case Kind::conditional:
      return part(part(0).truth() ? 1 : 2);
    case Kind::attribute: {
      const Operand owner = part(0);
      if (owner.tensor()) return scope.apply_to_tensors("." + expression.text, {&owner, 1});
      return item_of(owner, Operand(expression.text), expression.parts[0].text);
    }
    case Kind::subscript:
      return subscript(expression, scope);
    case Kind::slice:
      return make_slice(expression, scope);
    case Kind::call:
      break;
  }
  return call(expression, scope);
}

}  // namespace regraft
