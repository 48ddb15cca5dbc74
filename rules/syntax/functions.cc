#include "rules/syntax/functions.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "rules/syntax/keys.h"
#include "rules/syntax/operators.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

using Operands = std::span<const Operand>;

Operand min_or_max(std::string_view symbol, Operands arguments) {
  std::vector<Operand> items(arguments.begin(), arguments.end());
  if (arguments.size() == 1) {
    items.clear();
    for (const Json& item : items_of(arguments[0])) items.emplace_back(item);
  }
  if (items.empty()) reject("an empty list has no least or greatest item");
  Operand best = items.front();
  for (const Operand& item : items) {
    if (compare(symbol, item, best)) best = item;
  }
  return best;
}

double float_of(const Operand& operand) {
  if (!operand.data().is_string()) return operand.number().get<double>();
  if (const std::optional<double> real = parse_float(text_of(operand.data()))) return *real;
  reject(quote(operand.data()) + " is not a number");
}

Operand call_int(Operands arguments) {
  const Json& data = arguments[0].data();
  const Json number =
      (data.is_string() ? Operand::of_capture(text_of(data)) : arguments[0]).number();
  if (!number.is_number_float()) return Operand(number);
  if (!(std::abs(number.get<double>()) < 0x1p63)) reject(quote(data) + " is no 64-bit number");
  return Operand(static_cast<int64_t>(number.get<double>()));
}

Operand call_abs(Operands arguments) {
  const Json number = arguments[0].number();
  return calculate("*", Operand(number), Operand(number < 0 ? -1 : 1));
}

// As in Python, the result is a whole number.
Operand rounded(const Operand& operand, double (*round)(double)) {
  const Json number = operand.number();
  return call_int(
      std::array{Operand(number.is_number_float() ? Json(round(number.get<double>())) : number)});
}

Operand call_sign(Operands arguments) {
  const Json number = arguments[0].number();
  return Operand(static_cast<int>(number > 0) - static_cast<int>(number < 0));
}

Operand call_acos(Operands arguments) {
  const double number = float_of(arguments[0]);
  if (std::abs(number) > 1) reject(fmt::format("{} is the cosine of no angle", number));
  return Operand(std::acos(number));
}

Operand call_sqrt(Operands arguments) {
  const auto number = arguments[0].number().get<double>();
  if (number < 0) reject(fmt::format("{} has no square root", number));
  return Operand(std::sqrt(number));
}

Operand call_range(Operands arguments) {
  const int64_t start = arguments.size() > 1 ? arguments[0].integer() : 0;
  const int64_t stop = arguments[arguments.size() > 1 ? 1 : 0].integer();
  const int64_t step = arguments.size() > 2 ? arguments[2].integer() : 1;
  if (step == 0) reject("the step of a range cannot be 0");
  const long double count = std::ceil((static_cast<long double>(stop) - start) / step);
  if (count > kMaxListItems) {
    reject_recipe(fmt::format("this range has more than {} items", kMaxListItems));
  }
  Json items = Json::array();
  for (int64_t i = 0; i < count; ++i) {
    items.push_back(i == 0 ? start : items.back().get<int64_t>() + step);
  }
  return Operand(std::move(items));
}

Operand call_replace(Operands arguments) {
  const std::string text = text_of(arguments[0].data());
  const std::string old = text_of(arguments[1].data());
  const std::string replacement = text_of(arguments[2].data());
  if (old.empty()) reject("replace() needs some text to look for");
  Json result = "";
  auto& out = result.get_ref<std::string&>();
  size_t done = 0;
  for (size_t found = text.find(old); found != std::string::npos; found = text.find(old, done)) {
    out += text.substr(done, found - done) + replacement;
    done = found + old.size();
    check_size(result);
  }
  out += text.substr(done);
  return Operand(std::move(result));
}

Operand call_get(Operands arguments) {
  const Operand fallback = arguments.size() > 2 ? arguments[2] : Operand(nullptr);
  return find_item(arguments[0], arguments[1]).value_or(fallback);
}

struct Function {
  std::string_view name;
  size_t min_arguments;
  size_t max_arguments;
  Operand (*call)(Operands) = nullptr;  // Null if it needs a tensor, or the scope.
};

constexpr std::array kFunctions = {
    Function{"min", 1, SIZE_MAX, [](Operands a) { return min_or_max("<", a); }},
    Function{"max", 1, SIZE_MAX, [](Operands a) { return min_or_max(">", a); }},
    Function{"len", 1, 1,
             [](Operands a) { return Operand(static_cast<int64_t>(items_of(a[0]).size())); }},
    Function{"abs", 1, 1, call_abs},
    Function{"int", 1, 1, call_int},
    Function{"float", 1, 1, [](Operands a) { return Operand(float_of(a[0])); }},
    Function{"str", 1, 1, [](Operands a) { return Operand(text_of(a[0].data())); }},
    Function{"sqrt", 1, 1, call_sqrt},
    Function{"rsqrt", 1, 1, [](Operands a) { return calculate("/", Operand(1), call_sqrt(a)); }},
    Function{"exp", 1, 1, [](Operands a) { return Operand(std::exp(float_of(a[0]))); }},
    Function{"log", 1, 1, [](Operands a) { return Operand(std::log(float_of(a[0]))); }},
    Function{"sin", 1, 1, [](Operands a) { return Operand(std::sin(float_of(a[0]))); }},
    Function{"cos", 1, 1, [](Operands a) { return Operand(std::cos(float_of(a[0]))); }},
    Function{"tanh", 1, 1, [](Operands a) { return Operand(std::tanh(float_of(a[0]))); }},
    Function{"acos", 1, 1, call_acos},
    Function{"sign", 1, 1, call_sign},
    Function{"round", 1, 1,
             [](Operands a) { return rounded(a[0], [](double x) { return std::rint(x); }); }},
    Function{"floor", 1, 1,
             [](Operands a) { return rounded(a[0], [](double x) { return std::floor(x); }); }},
    Function{"where", 3, 3, [](Operands a) { return a[a[0].truth() ? 1 : 2]; }},
    Function{"range", 1, 3, call_range},
    Function{"replace", 3, 3, call_replace},
    Function{"get", 2, 3, call_get},
    Function{"ordinal", 1, 1},
    Function{"count", 1, 1},
    Function{"has", 1, 1},
    Function{"shape_of", 1, 1},
    Function{"clamp", 3, 3},
    Function{"sum", 1, 2},
    Function{"mean", 1, 2},
    Function{"norm", 1, 2},
    Function{"kth_largest", 2, 2},
    Function{"reshape", 2, 2},
    Function{"transpose", 1, 1},
};

const Function& function_named(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &Function::name);
  if (found == kFunctions.end()) {
    reject_recipe(fmt::format("there is no function {}", name),
                  spelling_help(name, function_names()));
  }
  return *found;
}

}  // namespace

std::vector<std::string> function_names() { return row_names(kFunctions); }

bool takes_tensor_name(std::string_view function) {
  return function == "has" || function == "shape_of";
}

void check_call(const Expression& call) {
  const Function& function = function_named(call.text);
  const size_t given = call.parts.size();
  if (given < function.min_arguments || given > function.max_arguments) {
    reject_recipe(fmt::format("{}() cannot take {}", call.text,
                              counted(static_cast<int64_t>(given), "argument")));
  }
  if (takes_group(call.text) && call.parts[0].kind != Expression::Kind::name) {
    reject_recipe(fmt::format("{0}() takes a group, as in {0}(i) or {0}($1)", call.text));
  }
}

Operand call_function(std::string_view name, std::span<const Operand> arguments) {
  const Function& function = function_named(name);
  if (!function.call) reject_recipe(fmt::format("{}() needs a tensor, under compute", name));
  return function.call(arguments);
}

}  // namespace regraft
