#pragma once

#include <functional>
#include <optional>

#include "engine/plan/expr.h"

namespace regraft {

struct Element {
  Expr read{};
  Shape index;
};

// The stored element that one element of `expr` is a copy or a cast of. Empty if it is made up or
// computed.
std::optional<Element> trace(Expr expr, Shape index);

// Whether each element of `expr` stands where it does in `read`, whatever became of its value.
bool stays_in_place(Expr expr, Expr read);

// The share of an expression's elements that depend on a read for which `counts` is true.
double share_from(Expr expr, const std::function<bool(const op::Read&)>& counts);

}  // namespace regraft
