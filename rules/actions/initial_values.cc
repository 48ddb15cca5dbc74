#include "rules/actions/initial_values.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "engine/core/text.h"
#include "rules/actions/arithmetic.h"
#include "rules/syntax/operand.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

op::Fill constant_fill(const Json& value, DType dtype) {
  const auto real = value.get<double>();
  const DTypeKind kind = kind_of(dtype);
  bool fits = kind == DTypeKind::complex || real == 0;
  if (kind == DTypeKind::floating) {
    fits = !std::isfinite(real) || (real >= lowest_value(dtype) && real <= highest_value(dtype));
  } else if (kind == DTypeKind::integer || kind == DTypeKind::boolean) {
    fits = real == std::trunc(real) && real >= lowest_value(dtype) && real <= highest_value(dtype);
  }
  if (!fits) reject(fmt::format("{} cannot hold the value {}", dtype_name(dtype), quote(value)));
  if (value.is_number_float()) return {op::Fill::Constant{real}};
  return {op::Fill::Constant{value.get<int64_t>()}};
}

op::Fill identity_fill(int64_t groups, const Shape& shape) {
  if (shape.size() < 2 || shape.size() > 5) {
    reject("identity needs a matrix or a convolution's kernel", "give biases `zeros`");
  }
  if (groups < 1 || shape[0] % groups != 0 || (shape.size() == 2 && groups != 1)) {
    reject(fmt::format("{} does not divide into {} groups", shape_text(shape), groups));
  }
  return {op::Fill::Identity{groups}};
}

double kaiming_gain(const Json& initializer) {
  const std::string nonlinearity = initializer.value("nonlinearity", "leaky_relu");
  if (nonlinearity == "leaky_relu")
    return std::sqrt(2 / (1 + std::pow(initializer.value("a", 0.0), 2)));
  if (nonlinearity == "relu") return std::numbers::sqrt2;
  if (nonlinearity == "tanh") return 5.0 / 3;
  return nonlinearity == "selu" ? 0.75 : 1;
}

// The standard deviation that Xavier's and Kaiming's methods aim at.
double scaled_deviation(const std::string& method, const Json& initializer, const Shape& shape) {
  if (shape.size() < 2) {
    reject(method + " needs at least two axes", "add `where: ndim > 1`, and give biases `zeros`");
  }
  const auto count = static_cast<double>(element_count(shape));
  if (count == 0) return 1;
  const double fan_in = count / static_cast<double>(shape[0]);
  const double fan_out = count / static_cast<double>(shape[1]);
  if (method.starts_with("xavier")) {
    return initializer.value("gain", 1.0) * std::sqrt(2 / (fan_in + fan_out));
  }
  return kaiming_gain(initializer) /
         std::sqrt(initializer.value("mode", "fan_in") == "fan_in" ? fan_in : fan_out);
}

op::Fill uniform_fill(uint64_t key, double low, double high, DType dtype) {
  if (!(low <= high && low >= lowest_value(dtype) && high <= highest_value(dtype))) {
    reject(fmt::format("{} has no range from {} to {}", dtype_name(dtype), low, high));
  }
  return {op::Fill::Uniform{key, low, high}};
}

op::Fill normal_fill(op::Fill::Normal normal, DType dtype) {
  // Fewer than one value in 10^15 lies further from the mean.
  constexpr double kMaxDeviations = 8;
  if (!(normal.std >= 0 && normal.low < normal.high))
    reject("std must not be negative, nor a above b");
  if (!(std::max(normal.low, normal.mean - (kMaxDeviations * normal.std)) >= lowest_value(dtype) &&
        std::min(normal.high, normal.mean + (kMaxDeviations * normal.std)) <=
            highest_value(dtype))) {
    reject(fmt::format("{} cannot hold values with mean {} and std {}", dtype_name(dtype),
                       normal.mean, normal.std));
  }
  return {normal};
}

op::Fill random_fill(const std::string& method, const Json& initializer, uint64_t key,
                     const Shape& shape, DType dtype) {
  if (!is_floating(dtype)) {
    reject(fmt::format("{} cannot fill {}", method, dtype_name(dtype)),
           "leave it out with `except`, and give it `zeros`");
  }
  const auto number = [&](const char* name, double fallback) {
    return initializer.value(name, fallback);
  };
  if (method == "uniform") return uniform_fill(key, number("a", 0), number("b", 1), dtype);
  op::Fill::Normal normal{key, number("mean", 0), number("std", 1), -kInfinity, kInfinity};
  if (method == "trunc_normal") {
    normal.low = number("a", -2);
    normal.high = number("b", 2);
  } else if (method != "normal") {
    normal.std = scaled_deviation(method, initializer, shape);
  }
  const double bound = std::numbers::sqrt3 * normal.std;
  return method.ends_with("_uniform") ? uniform_fill(key, -bound, bound, dtype)
                                      : normal_fill(normal, dtype);
}

}  // namespace

Expr initial_value(Workspace& workspace, const Json& initializer, const std::string& name,
                   const Shape& shape, DType dtype) {
  Graph& graph = workspace.arena.graph;
  const std::string method = text_of(initializer["method"]);
  const Target* target = workspace.target;
  const TargetTensor* wanted = target ? target->find(name) : nullptr;
  if (method == "target") {
    if (!wanted || !wanted->value || wanted->value->shape != shape) {
      reject("there is no target tensor of this name and shape to take the value from",
             "give --target, or choose another method");
    }
    const Expr own = wanted->value;
    return own->dtype == DType::any_float
               ? graph.read(target->source, std::get<op::Read>(own->op).tensor, shape, dtype)
               : checked_cast(graph, own, dtype);
  }
  const auto filled = [&](op::Fill fill) { return graph.fill(std::move(fill), shape, dtype); };
  if (method == "zeros") return filled(constant_fill(0, dtype));
  if (method == "ones") return filled(constant_fill(1, dtype));
  if (method == "constant") return filled(constant_fill(initializer["value"], dtype));
  if (method == "identity") {
    if (kind_of(dtype) == DTypeKind::packed) reject("identity cannot fill a packed dtype");
    return filled(identity_fill(initializer.value("groups", int64_t{1}), shape));
  }
  // Names that the target ties must draw the same values.
  const std::string& seed_name = wanted ? target->tensors[wanted->first_tied].name : name;
  const uint64_t key = hash_number(seed_name, workspace.seed);
  return filled(random_fill(method, initializer, key, shape, dtype));
}

}  // namespace regraft
