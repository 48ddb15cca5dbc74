#include "rules/syntax/initializers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/syntax/operand.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

struct Method {
  std::string name;
  std::vector<std::string> arguments;
};

const std::vector<Method>& methods() {
  static const std::vector<Method> table = {
      {"zeros", {}},
      {"ones", {}},
      {"constant", {"value"}},
      {"identity", {"groups"}},
      {"normal", {"mean", "std"}},
      {"trunc_normal", {"mean", "std", "a", "b"}},
      {"uniform", {"a", "b"}},
      {"xavier_uniform", {"gain"}},
      {"xavier_normal", {"gain"}},
      {"kaiming_uniform", {"a", "mode", "nonlinearity"}},
      {"kaiming_normal", {"a", "mode", "nonlinearity"}},
      {"target", {}},
  };
  return table;
}

}  // namespace

const Keys& initializer_keys() {
  static const Keys keys = {
      {"method", Kind::choice, kRequired,
       "A method of torch.nn.init, or `target` for the target's own value.", row_names(methods())},
      {"value", Kind::number, kUnset, "The value, for `constant`."},
      {"groups", Kind::integer, kUnset, "The groups of a convolution, for `identity`. Default 1."},
      {"mean", Kind::number, kUnset, "The mean of a normal distribution. Default 0."},
      {"std", Kind::number, kUnset, "The standard deviation of a normal distribution. Default 1."},
      {"a", Kind::number, kUnset, "The lower bound; for Kaiming, the rectifier's negative slope."},
      {"b", Kind::number, kUnset, "The upper bound."},
      {"gain", Kind::number, kUnset, "Xavier's scale. Default 1."},
      {"mode", Kind::choice, kUnset, "The fan that Kaiming scales by.", {"fan_in", "fan_out"}},
      {"nonlinearity",
       Kind::choice,
       kUnset,
       "Sets Kaiming's gain. Default `leaky_relu`.",
       {"leaky_relu", "relu", "tanh", "sigmoid", "selu", "linear", "conv1d", "conv2d", "conv3d",
        "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}},
  };
  return keys;
}

void check_initializer_arguments(const std::string& method, const std::vector<std::string>& given) {
  const std::vector<std::string>& known =
      std::ranges::find(methods(), method, &Method::name)->arguments;
  for (const std::string& argument : given) {
    if (argument == "method" || std::ranges::count(known, argument) > 0) continue;
    reject(fmt::format("{} takes no argument {}", method, argument),
           known.empty() ? "leave it out" : spelling_help(argument, known));
  }
  if (method == "constant" && std::ranges::count(given, "value") == 0) {
    reject("constant needs a value", "write {method: constant, value: 0.5}");
  }
}

Json normalize_initializer(const Json& initializer) {
  const Key& method = initializer_keys().front();
  const Json table = initializer.is_object() ? initializer : Json{{"method", initializer}};
  if (!table.contains("method")) {
    reject("this initializer has no method", "add one of: " + list_text(method.choices, SIZE_MAX));
  }
  Json result = {{"method", normalize(method, table["method"])}};
  std::vector<std::string> given;
  for (const auto& item : table.items()) given.push_back(item.key());
  check_initializer_arguments(text_of(result["method"]), given);
  for (const std::string& argument : given) {
    result[argument] = normalize(*find_key(initializer_keys(), argument), table[argument]);
  }
  return result;
}

std::string initializer_text(const Json& normalized) {
  std::vector<std::string> arguments;
  for (const auto& item : normalized.items()) {
    if (item.key() != "method") arguments.push_back(item.key() + "=" + text_of(item.value()));
  }
  const std::string method = text_of(normalized["method"]);
  if (method == "target") return "the target's value";
  return arguments.empty() ? method : fmt::format("{}({})", method, fmt::join(arguments, ", "));
}

}  // namespace regraft
