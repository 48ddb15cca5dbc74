#include "engine/plan/expr.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_set>

#include "engine/core/overloaded.h"

namespace regraft {

bool op::Fill::Constant::operator==(const Constant& other) const {
  const auto bits = [](auto number) { return std::bit_cast<uint64_t>(number); };
  return value.index() == other.value.index() &&
         std::visit(bits, value) == std::visit(bits, other.value);
}

const op::Fill* as_constant(Expr expr) {
  const auto* fill = std::get_if<op::Fill>(&expr->op);
  return fill && std::holds_alternative<op::Fill::Constant>(fill->method) ? fill : nullptr;
}

Shape without_repeats(Expr expr, Shape size) {
  const auto* view = std::get_if<op::View>(&expr->op);
  for (size_t axis = 0; axis < size.size(); ++axis) {
    if (as_constant(expr) || (view && view->axes[axis].step == 0)) size[axis] = 1;
  }
  return size;
}

std::shared_ptr<const std::string> known_content(Expr expr) {
  if (const auto* read = std::get_if<op::Read>(&expr->op)) return read->content;
  if (is<op::AssertEqual>(expr) || is<op::Reshape>(expr))
    return known_content(inputs(expr).front());
  const auto* fill = std::get_if<op::Fill>(&expr->op);
  const auto* literal = fill ? std::get_if<op::Fill::Literal>(&fill->method) : nullptr;
  return literal ? std::make_shared<const std::string>(literal->bytes) : nullptr;
}

PackingUnit packing_unit(const op::Repack& repack, DType result) {
  const int64_t bits = repack.fields.bits;
  const int64_t packed_bits = 8 * size_bytes(repack.packs ? result : repack.input->dtype);
  // The kernels take eight fields at a time.
  const int64_t unit_bits = std::lcm(8 * bits, packed_bits);
  PackingUnit unit{unit_bits / packed_bits, unit_bits / bits};
  if (repack.block_type)
    unit = {size_bytes(*repack.block_type), block_elements(*repack.block_type)};
  return repack.packs ? PackingUnit{unit.outputs, unit.inputs} : unit;
}

std::vector<Expr> inputs(Expr expr) {
  using List = std::vector<Expr>;
  return std::visit(
      Overloaded{
          [](const op::Read&) { return List{}; },
          [](const op::Fill&) { return List{}; },
          [](const op::View& op) { return List{op.input}; },
          [](const op::Reshape& op) { return List{op.input}; },
          [](const op::Gather& op) { return List{op.input}; },
          [](const op::Lookup& op) { return List{op.input, op.indices}; },
          [](const op::Cast& op) { return List{op.input}; },
          [](const op::Repack& op) { return op.table ? List{op.input, op.table} : List{op.input}; },
          [](const op::TopK& op) { return List{op.input}; },
          [](const op::Reduce& op) { return List{op.input}; },
          [](const op::Interpolate& op) { return List{op.input}; },
          [](const op::Matmul& op) { return List{op.left, op.right}; },
          [](const op::Concat& op) { return op.inputs; },
          [](const op::Elementwise& op) { return op.inputs; },
          [](const op::AssertEqual& op) { return op.inputs; },
      },
      expr->op);
}

std::vector<Expr> reachable(const std::vector<Expr>& roots) {
  std::unordered_set<Expr> seen;
  std::vector<Expr> found;
  const auto visit = [&](Expr expr) {
    if (seen.insert(expr).second) found.push_back(expr);
  };
  std::ranges::for_each(roots, visit);
  for (size_t next = 0; next < found.size();) std::ranges::for_each(inputs(found[next++]), visit);
  std::ranges::sort(found, {}, &Node::id);
  return found;
}

}  // namespace regraft
