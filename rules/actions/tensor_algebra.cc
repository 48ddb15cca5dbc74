#include "rules/actions/tensor_algebra.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/core/overloaded.h"
#include "engine/core/text.h"
#include "rules/actions/arithmetic.h"
#include "rules/actions/context.h"
#include "rules/actions/shapes.h"
#include "rules/syntax/operators.h"

namespace regraft {
namespace {

using Pointwise = op::Elementwise::Kind;

enum class Takes : uint8_t { any, floats, integers };

struct PointwiseRow {
  std::string_view name;
  size_t operands;
  Pointwise kind;
  Takes takes = Takes::any;
};

constexpr std::array kPointwise = {
    PointwiseRow{"+", 2, Pointwise::add},
    PointwiseRow{"-", 2, Pointwise::subtract},
    PointwiseRow{"*", 2, Pointwise::multiply},
    PointwiseRow{"//", 2, Pointwise::floor_divide},
    PointwiseRow{"%", 2, Pointwise::remainder},
    PointwiseRow{"min", 2, Pointwise::minimum},
    PointwiseRow{"max", 2, Pointwise::maximum},
    PointwiseRow{"-", 1, Pointwise::negate},
    PointwiseRow{"abs", 1, Pointwise::abs},
    PointwiseRow{"sign", 1, Pointwise::sign},
    PointwiseRow{"<<", 2, Pointwise::shift_left, Takes::integers},
    PointwiseRow{">>", 2, Pointwise::shift_right, Takes::integers},
    PointwiseRow{"&", 2, Pointwise::bit_and, Takes::integers},
    PointwiseRow{"|", 2, Pointwise::bit_or, Takes::integers},
    PointwiseRow{"sqrt", 1, Pointwise::sqrt, Takes::floats},
    PointwiseRow{"rsqrt", 1, Pointwise::rsqrt, Takes::floats},
    PointwiseRow{"exp", 1, Pointwise::exp, Takes::floats},
    PointwiseRow{"log", 1, Pointwise::log, Takes::floats},
    PointwiseRow{"sin", 1, Pointwise::sin, Takes::floats},
    PointwiseRow{"cos", 1, Pointwise::cos, Takes::floats},
    PointwiseRow{"acos", 1, Pointwise::acos, Takes::floats},
    PointwiseRow{"tanh", 1, Pointwise::tanh, Takes::floats},
};

struct ComparisonRow {
  std::string_view name;
  Pointwise kind;
  bool swaps = false;
};

constexpr std::array kComparisons = {
    ComparisonRow{"<", Pointwise::less},       ComparisonRow{"<=", Pointwise::less_equal},
    ComparisonRow{">", Pointwise::less, true}, ComparisonRow{">=", Pointwise::less_equal, true},
    ComparisonRow{"==", Pointwise::equal},     ComparisonRow{"!=", Pointwise::not_equal},
};

// What is made of masks stays one, so that it cannot pass for the indices 0 and 1.
bool gives_mask(std::string_view operation, std::span<const Operand> operands) {
  constexpr std::array<std::string_view, 6> kNames = {"&", "|", "*", "min", "max", "where"};
  const auto is_mask = [](const Operand& operand) {
    return operand.tensor() && operand.tensor()->dtype == DType::boolean;
  };
  return std::ranges::count(kNames, operation) > 0 &&
         std::ranges::all_of(operands.subspan(operation == "where" ? 1 : 0), is_mask);
}

bool is_whole_number(const Operand& operand) {
  return operand.tensor() ? !is_floating(operand.tensor()->dtype)
                          : !operand.number().is_number_float();
}

std::vector<int64_t> integers_of(const Operand& operand) {
  if (!operand.data().is_array()) return {operand.integer()};
  std::vector<int64_t> integers;
  for (const Json& item : operand.data()) {
    integers.push_back(
        (item.is_string() ? Operand::of_capture(text_of(item)) : Operand(item)).integer());
  }
  return integers;
}

// `dims` is empty for all axes, or holds the axes, or a tensor whose shape to reduce to.
std::vector<int> axes_to_reduce(const Shape& shape, std::span<const Operand> dims) {
  if (!dims.empty() && !dims[0].tensor()) return distinct_axes(integers_of(dims[0]), shape.size());
  const Shape like = dims.empty() ? Shape() : dims[0].tensor()->shape;
  if (broadcast_shape(shape, like) != shape) {
    reject(fmt::format("{} does not reduce to {}", shape_text(shape), shape_text(like)));
  }
  const auto extra = static_cast<int>(shape.size() - like.size());
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (axis < extra || like[axis - extra] == 1) axes.push_back(axis);
  }
  return axes;
}

Expr look_up(Graph& graph, Expr value, int axis, Expr indices) {
  if (indices->shape.size() != 1 || !is_integer(indices->dtype)) {
    reject(fmt::format("an index must be a vector of integers, not {} {}",
                       dtype_name(indices->dtype), shape_text(indices->shape)),
           "flatten it with reshape(p, [-1]); for a mask, write where(c, a, b)");
  }
  Shape shape = value->shape;
  shape[axis] = indices->shape[0];
  if (value->shape[axis] == 0 && shape[axis] > 0) reject(fmt::format("axis {} is empty", axis));
  checked_shape(shape);
  return graph.lookup(value, axis, graph.cast(indices, DType::int64));
}

class VariableScope : public Scope {
 public:
  explicit VariableScope(const Variables& variables) : variables_(variables) {}

  Operand value_of(const std::string& name) const override {
    return std::visit(Overloaded{[](Expr tensor) { return Operand::of_tensor(tensor); },
                                 [](auto number) { return Operand(Json(number)); }},
                      variables_.at(name));
  }

 private:
  const Variables& variables_;
};

}  // namespace

Expr formula(Graph& graph, std::string_view text, const Variables& variables) {
  const VariableScope scope(variables);
  return evaluate(parse_expression(text), TensorAlgebra(scope, graph, DType::float32)).tensor();
}

Operand TensorAlgebra::apply_to_tensors(std::string_view operation, Operands operands) const {
  const Expr first = operands[0].tensor();
  if (operation == ".shape") return Operand(first->shape);
  if (operation == ".ndim") return Operand(std::ssize(first->shape));
  if (operation == ".dtype") return Operand(dtype_name(first->dtype));
  const Expr value = apply(operation, operands);
  return Operand::of_tensor(
      gives_mask(operation, operands) ? checked_cast(graph_, value, DType::boolean) : value);
}

Expr TensorAlgebra::rounded(Expr value) const {
  const auto exact = integer_quotients_.find(value);
  const bool is_exact = exact != integer_quotients_.end() && is_integer(result_);
  return round_to_dtype(graph_, is_exact ? exact->second : value, result_);
}

Expr TensorAlgebra::apply(std::string_view operation, Operands operands) const {
  for (const PointwiseRow& row : kPointwise) {
    if (row.name != operation || row.operands != operands.size()) continue;
    if (row.takes == Takes::integers && !std::ranges::all_of(operands, is_whole_number)) {
      reject(fmt::format("{} needs integers", operation),
             "comparisons bind less tightly, so write (a < b) & (c < d)");
    }
    return elementwise(row.kind, operands, row.takes == Takes::floats);
  }
  for (const ComparisonRow& row : kComparisons) {
    if (row.name != operation) continue;
    // An integer that meets a float is compared in float64, whatever the result's dtype.
    const std::array sides = {operands[row.swaps ? 1 : 0], operands[row.swaps ? 0 : 1]};
    const Expr holds =
        TensorAlgebra(*this, graph_, DType::float64).elementwise(row.kind, sides, false);
    return checked_cast(graph_, holds, DType::boolean);
  }
  if (operation == "/") return divide(operands);
  if (operation == "**") return power(operands);
  if (operation == "@") return matmul(operands);
  if (operation == "where") return where(operands);
  const Expr first = operands[0].tensor();
  if (!first || operation == "in" || operation == "not")
    reject_recipe(fmt::format("{} cannot take a tensor in this place", operation));
  if (operation == "+") return first;
  if (operation == "round" || operation == "floor") {
    if (is_whole_number(operands[0])) return to_working_dtype(graph_, first);
    return elementwise(operation == "round" ? Pointwise::round : Pointwise::floor, operands, true);
  }
  if (operation == "kth_largest") return kth_largest(first, operands[1].integer());
  if (operation == "clamp") return clamp(operands);
  if (operation == "[]") return subscript(first, operands.back().data(), operands[1].tensor());
  if (operation == "reshape") return checked_reshape(graph_, first, integers_of(operands[1]));
  if (operation == "sum" || operation == "mean" || operation == "norm")
    return reduce(operation, operands);
  if (operation != "transpose") {
    reject_recipe(fmt::format("tensors have no {}", operation),
                  operation == ".T" ? "write transpose(x)" : "");
  }
  if (first->shape.size() < 2) reject("transpose() needs two axes to swap");
  return graph_.transpose(first);
}

Expr TensorAlgebra::elementwise(Pointwise kind, Operands operands, bool needs_float) const {
  return graph_.elementwise(kind, promoted(operands, needs_float, nullptr));
}

// Gives the operands one shape and one dtype. A condition adds to the shape, and comes first.
std::vector<Expr> TensorAlgebra::promoted(Operands operands, bool needs_float,
                                          Expr condition) const {
  std::vector<Expr> tensors;
  Shape shape = condition ? condition->shape : Shape();
  for (const Operand& operand : operands) {
    if (operand.tensor()) {
      tensors.push_back(operand.tensor());
      shape = broadcast_shape(shape, operand.tensor()->shape);
    } else if (operand.number().is_number_float()) {
      needs_float = true;
    }
  }
  if (tensors.empty()) tensors = {condition};
  const DType dtype = working_dtype(tensors, needs_float, result_);
  std::vector<Expr> inputs;
  if (condition) inputs.push_back(graph_.broadcast(condition, shape));
  for (const Operand& operand : operands) {
    if (operand.tensor()) {
      inputs.push_back(graph_.broadcast(graph_.cast(operand.tensor(), dtype), shape));
    } else if (dtype == DType::int64) {
      inputs.push_back(graph_.constant(operand.integer(), shape, dtype));
    } else {
      const auto number = operand.number().get<double>();
      if (std::isfinite(number) && std::abs(number) > highest_value(dtype)) {
        reject(fmt::format("{} cannot hold {}", dtype_name(dtype), number));
      }
      inputs.push_back(graph_.constant(number, shape, dtype));
    }
  }
  return inputs;
}

Expr TensorAlgebra::divide(Operands operands) const {
  const Expr quotient = elementwise(Pointwise::divide, operands, true);
  if (std::ranges::all_of(operands, is_whole_number))
    integer_quotients_[quotient] = elementwise(Pointwise::rounded_divide, operands, false);
  return quotient;
}

Expr TensorAlgebra::where(Operands operands) const {
  const Expr condition = operands[0].tensor()
                             ? checked_cast(graph_, operands[0].tensor(), DType::boolean)
                             : graph_.constant(int64_t{operands[0].truth()}, {}, DType::boolean);
  return graph_.elementwise(Pointwise::select, promoted(operands.subspan(1), false, condition));
}

Expr TensorAlgebra::kth_largest(Expr value, int64_t k) const {
  const int64_t count = element_count(value->shape);
  if (k < 1 || k > count) {
    reject(fmt::format("kth_largest() cannot take k = {}, for {}", k, counted(count, "element")),
           "k counts from 1, for the largest");
  }
  return graph_.top_k(to_working_dtype(graph_, value), k, false);
}

// PyTorch has the same shortcuts, and they round differently from pow.
Expr TensorAlgebra::power(Operands operands) const {
  const Operand& base = operands[0];
  const Json exponent = operands[1].tensor() ? Json() : operands[1].number();
  const bool needs_float = exponent.is_number_float() || (exponent.is_number() && exponent < 0);
  if (exponent == 2) return elementwise(Pointwise::multiply, std::array{base, base}, needs_float);
  if (exponent == 0.5) return elementwise(Pointwise::sqrt, operands.first(1), true);
  if (exponent == -0.5) return elementwise(Pointwise::rsqrt, operands.first(1), true);
  if (exponent == -1) return elementwise(Pointwise::divide, std::array{Operand(1), base}, true);
  if (exponent == 3) {
    const Expr square = elementwise(Pointwise::multiply, std::array{base, base}, needs_float);
    return elementwise(Pointwise::multiply, std::array{Operand::of_tensor(square), base},
                       needs_float);
  }
  return elementwise(Pointwise::power, operands, needs_float);
}

Expr TensorAlgebra::clamp(Operands operands) const {
  Expr value = operands[0].tensor();
  for (const auto& [kind, bound] :
       {std::pair(Pointwise::maximum, operands[1]), std::pair(Pointwise::minimum, operands[2])}) {
    if (!bound.tensor() && bound.data().is_null()) continue;
    value = elementwise(kind, std::array{Operand::of_tensor(value), bound}, false);
  }
  return value;
}

Expr TensorAlgebra::matmul(Operands operands) const {
  const std::array factors = {operands[0].tensor(), operands[1].tensor()};
  if (!factors[0] || !factors[1]) reject_recipe("@ needs a tensor on each side", "use *");
  Shape left = factors[0]->shape;
  Shape right = factors[1]->shape;
  if (left.size() == 1) left.insert(left.begin(), 1);
  if (right.size() == 1) right.push_back(1);
  if (left.empty() || right.empty() || left.back() != right[right.size() - 2]) {
    reject(fmt::format("{} @ {} is no matrix product", shape_text(factors[0]->shape),
                       shape_text(factors[1]->shape)),
           "swap them, or write transpose(x)");
  }
  Shape result = broadcast_shape({left.begin(), left.end() - 2}, {right.begin(), right.end() - 2});
  const auto batched = [&](Expr factor, const Shape& shape) {
    Shape whole = result;
    whole.insert(whole.end(), shape.end() - 2, shape.end());
    const Expr wide = graph_.cast(factor, working_dtype(factors, false, result_));
    return graph_.broadcast(graph_.reshape(wide, shape), checked_shape(whole));
  };
  const Expr a = batched(factors[0], left);
  const Expr b = batched(factors[1], right);
  if (factors[0]->shape.size() > 1) result.push_back(left[left.size() - 2]);
  if (factors[1]->shape.size() > 1) result.push_back(right.back());
  checked_shape(result);
  return graph_.reshape(graph_.matmul(a, b), result);
}

Expr TensorAlgebra::reduce(std::string_view operation, Operands operands) const {
  const Expr value = operands[0].tensor();
  const std::vector<int> axes = axes_to_reduce(value->shape, operands.subspan(1));
  if (operation == "mean") return mean_over(graph_, value, axes, result_);
  if (operation == "sum")
    return graph_.reduce(op::Reduce::Kind::sum, to_working_dtype(graph_, value), axes);
  const Expr squares = elementwise(Pointwise::multiply, std::array{operands[0], operands[0]}, true);
  return graph_.elementwise(Pointwise::sqrt, {graph_.reduce(op::Reduce::Kind::sum, squares, axes)});
}

Expr TensorAlgebra::subscript(Expr value, const Json& indices, Expr vector) const {
  const auto rank = std::ssize(value->shape);
  int64_t unnamed = rank - std::count_if(indices.begin(), indices.end(), [](const Json& index) {
                      return index.is_structured() || index.is_number();
                    });
  if (unnamed < 0)
    reject(fmt::format("there are too many indices for {}", shape_text(value->shape)));
  // PyTorch would pair the items of two lists, which is seldom what is meant.
  if (std::ranges::count_if(indices, &Json::is_object) > 1)
    reject("only one index may be a list or a tensor",
           "pick along one axis at a time: x[rows][:, columns]");
  Shape shape;
  int axis = 0;
  const auto place_of = [&](const Json& index) {
    const int64_t at = listed_index(index).integer();
    const int64_t length = value->shape[axis];
    if (at < -length || at >= length) reject(fmt::format("axis {} has no index {}", axis, at));
    return at < 0 ? at + length : at;
  };
  for (const Json& index : indices) {
    if (index.is_null()) {
      shape.push_back(1);
    } else if (index.is_string()) {
      for (; unnamed > 0; --unnamed) shape.push_back(value->shape[axis++]);
    } else if (index.is_array()) {
      const SliceRange range = resolve_slice(index, value->shape[axis]);
      value = graph_.slice(value, axis++, range.start, range.count, range.step);
      shape.push_back(range.count);
    } else if (index.is_object() && vector) {
      value = look_up(graph_, value, axis, vector);
      shape.push_back(value->shape[axis++]);
    } else if (index.is_object()) {
      std::vector<int64_t> picks;
      for (const Json& pick : index.at("picks")) picks.push_back(place_of(pick));
      Shape picked = value->shape;
      picked[axis] = std::ssize(picks);
      shape.push_back(checked_shape(picked)[axis]);
      value = graph_.gather(value, axis++, std::move(picks));
    } else {
      value = graph_.slice(value, axis, place_of(index), 1);
      ++axis;
    }
  }
  shape.insert(shape.end(), value->shape.begin() + axis, value->shape.end());
  return graph_.reshape(value, checked_shape(shape));
}

}  // namespace regraft
