#pragma once

#include <map>
#include <unordered_map>
#include <variant>

#include "engine/plan/graph.h"
#include "rules/syntax/scope.h"

namespace regraft {

// Gives an expression's operators and functions their meaning on tensors.
class TensorAlgebra : public Scope {
 public:
  // `result` is the dtype that the expression's value will be rounded to.
  TensorAlgebra(const Scope& outer, Graph& graph, DType result)
      : Scope(&outer), graph_(graph), result_(result) {}

  Operand apply_to_tensors(std::string_view operation,
                           std::span<const Operand> operands) const override;
  // Rounds the expression's value to the dtype of the result.
  Expr rounded(Expr value) const;

 private:
  using Operands = std::span<const Operand>;

  Expr apply(std::string_view operation, Operands operands) const;
  Expr elementwise(op::Elementwise::Kind kind, Operands operands, bool needs_float) const;
  std::vector<Expr> promoted(Operands operands, bool needs_float, Expr condition) const;
  Expr divide(Operands operands) const;
  Expr where(Operands operands) const;
  Expr kth_largest(Expr value, int64_t k) const;
  Expr power(Operands operands) const;
  Expr clamp(Operands operands) const;
  Expr matmul(Operands operands) const;
  Expr reduce(std::string_view operation, Operands operands) const;
  Expr subscript(Expr value, const Json& indices, Expr vector) const;

  Graph& graph_;
  DType result_;
  // For each quotient of two integers, the one to use if it is the result and that is an integer.
  mutable std::unordered_map<Expr, Expr> integer_quotients_;
};

// Evaluates a formula that an action is defined by. The result has the working dtype.
using Variables = std::map<std::string, std::variant<Expr, double, int64_t>>;
Expr formula(Graph& graph, std::string_view text, const Variables& variables);

}  // namespace regraft
