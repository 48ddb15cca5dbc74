#pragma once

#include <span>
#include <string>
#include <string_view>

#include "rules/syntax/expression.h"
#include "rules/syntax/operand.h"

namespace regraft {

// What an expression can see. Scopes nest: each method asks the outer one unless overridden, and
// the outermost rejects.
class Scope {
 public:
  explicit Scope(const Scope* outer = nullptr) : outer_(outer) {}
  virtual ~Scope() = default;

  virtual Operand value_of(const std::string& name) const;
  // Calls a function that needs more than its arguments: ordinal, count, has or shape_of.
  virtual Operand ask(const std::string& function, const std::string& argument) const;
  // An operator or function with a tensor among its operands. ".shape" is an attribute, and "[]"
  // a subscript. Its last operand lists the indices: a slice is [start, stop, step], a list is
  // {"picks": list}, and {"picks": null} stands for the operand before.
  virtual Operand apply_to_tensors(std::string_view operation,
                                   std::span<const Operand> operands) const;

 private:
  const Scope* outer_;
};

Operand evaluate(const Expression& expression, const Scope& scope);

}  // namespace regraft
