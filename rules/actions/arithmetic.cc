#include "rules/actions/arithmetic.h"

#include <fmt/format.h>

#include "rules/quantized/scheme.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

using Arithmetic = op::Elementwise::Kind;

void check_no_blocks(DType dtype) {
  if (is_block_type(dtype))
    refuse_quantized(fmt::format("it holds blocks of {}, and not numbers", dtype_name(dtype)),
                     kThroughPlainHelp);
}

void check_castable(DType old, DType dtype) {
  if (old != dtype) check_no_blocks(old);
  const DTypeKind from = kind_of(old);
  const DTypeKind to = kind_of(dtype);
  if (old != dtype && (from == DTypeKind::packed || to == DTypeKind::packed ||
                       (from == DTypeKind::complex && to != DTypeKind::complex))) {
    reject(fmt::format("{} cannot be cast to {}", dtype_name(old), dtype_name(dtype)));
  }
}

}  // namespace

DType working_dtype(std::span<const Expr> operands, bool needs_float, DType result) {
  int64_t integer_bytes = 0;  // Of the widest operand that is no float.
  DType working = needs_float ? DType::float32 : DType::int64;
  for (const Expr operand : operands) {
    const DTypeKind kind = kind_of(operand->dtype);
    check_no_blocks(operand->dtype);
    if (kind == DTypeKind::complex || kind == DTypeKind::packed) {
      reject(fmt::format("there is no arithmetic on {}", dtype_name(operand->dtype)),
             "leave such tensors out with `where` or `except`");
    }
    if (kind == DTypeKind::floating && working != DType::float64) {
      working = operand->dtype == DType::float64 ? DType::float64 : DType::float32;
    }
    if (kind != DTypeKind::floating)
      integer_bytes = std::max<int64_t>(integer_bytes, size_bytes(operand->dtype));
  }
  const bool is_wide =
      result == DType::float64 ||
      (!is_floating(result) && std::max<int64_t>(size_bytes(result), integer_bytes) >= 4);
  return working == DType::float32 && integer_bytes > 0 && is_wide ? DType::float64 : working;
}

Expr to_working_dtype(Graph& graph, Expr input) {
  return graph.cast(input, working_dtype({&input, 1}));
}

Expr round_to_dtype(Graph& graph, Expr result, DType dtype) {
  if (is_floating(result->dtype) && is_integer(dtype)) {
    result = graph.elementwise(Arithmetic::round, {result});  // A cast would cut the fraction off.
  }
  check_castable(result->dtype, dtype);
  return graph.cast(result, dtype);
}

Expr checked_cast(Graph& graph, Expr input, DType dtype, bool saturate) {
  check_castable(input->dtype, dtype);
  return graph.cast(input, dtype, saturate || dtype == DType::boolean);
}

Expr mean_over(Graph& graph, Expr input, const std::vector<int>& axes, DType result) {
  int64_t count = 1;
  for (const int axis : axes) count *= input->shape[axis];
  if (count == 0) reject("an empty axis has no mean");
  const Expr wide = graph.cast(input, working_dtype({&input, 1}, true, result));
  const Expr sum = graph.reduce(op::Reduce::Kind::sum, wide, axes);
  if (count == 1) return sum;
  return graph.elementwise(Arithmetic::divide,
                           {sum, graph.constant(count, sum->shape, sum->dtype)});
}

Expr average_of(Graph& graph, const std::vector<Expr>& members) {
  const Expr first = members.front();
  if (members.size() == 1) return first;
  const DTypeKind kind = kind_of(first->dtype);
  if (kind == DTypeKind::integer || kind == DTypeKind::boolean) return first;
  std::vector<Expr> terms;
  terms.reserve(members.size());
  for (const Expr member : members) terms.push_back(to_working_dtype(graph, member));
  const Expr sum = graph.elementwise(Arithmetic::add, std::move(terms));
  const Expr share =
      graph.constant(1.0 / static_cast<double>(members.size()), sum->shape, sum->dtype);
  return graph.cast(graph.elementwise(Arithmetic::multiply, {sum, share}), first->dtype);
}

}  // namespace regraft
