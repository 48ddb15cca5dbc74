#pragma once

#include <functional>
#include <optional>

#include "engine/plan/expr.h"

namespace regraft {

struct Element {
  Expr read{};
  Shape index;
  // The look-ups on the way, as their indices and the position in those. Since only data tells
  // where they lead, `index` is as if they moved nothing. Position 0 is left out: callers trace
  // along one axis, and must not see the look-ups on the others.
  std::vector<std::pair<Expr, int64_t>> lookups{};
  int64_t bit = 0;  // Where a packed field starts in that element, if fields were in order.
  bool operator==(const Element&) const = default;
};

// Finds the stored element that `expr[index]` is a copy or a cast of. Returns nullopt if the
// element comes from a fill or from arithmetic.
std::optional<Element> trace(Expr expr, Shape index);

// The expression without the casts that it ends in.
Expr without_casts(Expr expr);

// Whether each element of `expr` has the same index as in `read`, even if its value has changed.
bool stays_in_place(Expr expr, Expr read);

// The fraction of an expression's elements that depend on a read for which `counts` is true.
double share_from(Expr expr, const std::function<bool(const op::Read&)>& counts);

}  // namespace regraft
