#include "engine/plan/trace.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "engine/core/overloaded.h"

namespace regraft {
namespace {

Shape reshaped_index(const Shape& index, const Shape& from, const Shape& to) {
  int64_t flat = 0;
  for (size_t axis = 0; axis < from.size(); ++axis) flat = (flat * from[axis]) + index[axis];
  Shape result(to.size());
  for (size_t axis = to.size(); axis-- > 0; flat /= to[axis]) result[axis] = flat % to[axis];
  return result;
}

Expr step_back_through(const op::Repack& op, Element& element) {
  if (op.table || op.block_type) return nullptr;
  const int64_t packed_bits = 8 * size_bytes((op.packs ? element.read : op.input)->dtype);
  const int64_t from_bits = op.packs ? packed_bits : op.fields.bits;
  const int64_t to_bits = op.packs ? op.fields.bits : packed_bits;
  const int64_t bit = (element.index.back() * from_bits) + element.bit;
  element.index.back() = bit / to_bits;
  element.bit = bit % to_bits;
  return element.index.back() < op.input->shape.back() ? op.input : nullptr;
}

// Moves the element's index to the input that holds it, and returns that input.
Expr step_back(Element& element) {
  const Expr expr = element.read;
  Shape& index = element.index;
  return std::visit(Overloaded{
                        [&](const op::View& op) {
                          const Shape outer = index;
                          for (size_t i = 0; i < outer.size(); ++i) {
                            index[op.axes[i].axis] =
                                op.axes[i].start + (outer[i] * op.axes[i].step);
                          }
                          return op.input;
                        },
                        [&](const op::Reshape& op) {
                          index = reshaped_index(index, expr->shape, op.input->shape);
                          return op.input;
                        },
                        [&](const op::Gather& op) {
                          index[op.axis] = op.indices[index[op.axis]];
                          return op.input;
                        },
                        [&](const op::Lookup& op) {
                          if (index[op.axis] > 0)
                            element.lookups.emplace_back(op.indices, index[op.axis]);
                          index[op.axis] %= op.input->shape[op.axis];
                          return op.input;
                        },
                        [&](const op::Concat& op) {
                          auto member = op.inputs.begin();
                          for (; index[op.axis] >= (*member)->shape[op.axis]; ++member) {
                            index[op.axis] -= (*member)->shape[op.axis];
                          }
                          return *member;
                        },
                        [](const op::Cast& op) { return op.input; },
                        [&](const op::Repack& op) { return step_back_through(op, element); },
                        [](const op::AssertEqual& op) { return op.inputs.front(); },
                        [](const op::Read&) { return Expr{}; },
                        [](const op::Fill&) { return Expr{}; },
                        [](const op::Elementwise&) { return Expr{}; },
                        [](const op::TopK&) { return Expr{}; },
                        [](const op::Reduce&) { return Expr{}; },
                        [](const op::Matmul&) { return Expr{}; },
                        [](const op::Interpolate&) { return Expr{}; },
                    },
                    expr->op);
}

}  // namespace

std::optional<Element> trace(Expr expr, Shape index) {
  Element element{expr, std::move(index)};
  while (element.read && !is<op::Read>(element.read)) element.read = step_back(element);
  return element.read ? std::optional(element) : std::nullopt;
}

Expr without_casts(Expr expr) {
  while (expr && is<op::Cast>(expr)) expr = std::get<op::Cast>(expr->op).input;
  return expr;
}

bool stays_in_place(Expr expr, Expr read) {
  if (expr == read) return true;
  std::unordered_set<Expr> in_place = {read};
  for (const Expr node : reachable({expr})) {
    const bool keeps_places =
        is<op::Cast>(node) || is<op::Elementwise>(node) || is<op::AssertEqual>(node);
    if (keeps_places &&
        std::ranges::any_of(inputs(node), [&](Expr e) { return in_place.contains(e); })) {
      in_place.insert(node);
    }
  }
  return in_place.contains(expr);
}

double share_from(Expr expr, const std::function<bool(const op::Read&)>& counts) {
  while (expr->depth > 0 && inputs(expr).size() == 1) expr = inputs(expr).front();
  if (const auto* read = std::get_if<op::Read>(&expr->op)) return counts(*read) ? 1 : 0;
  std::unordered_map<Expr, double> shares;
  for (const Expr node : reachable({expr})) {
    const auto* read = std::get_if<op::Read>(&node->op);
    const auto* concat = std::get_if<op::Concat>(&node->op);
    double share = read && counts(*read) ? 1 : 0;
    for (const Expr input : inputs(node)) {
      share = concat ? share + (shares[input] * static_cast<double>(input->shape[concat->axis]))
                     : std::max(share, shares[input]);
    }
    shares[node] = concat ? share / static_cast<double>(node->shape[concat->axis]) : share;
  }
  return shares[expr];
}

}  // namespace regraft
