#include "rules/sources/compilation.h"

#include <fmt/format.h>

#include "engine/plan/substitute.h"
#include "rules/syntax/reject.h"

namespace regraft {

int Compilation::add_intermediate(std::vector<Expr> values) {
  const int source = -1 - static_cast<int>(intermediates.size());
  intermediates[source] = std::move(values);
  return source;
}

std::vector<Expr> Compilation::resolved(std::vector<Expr> values, int kept) {
  // The latest comes first, and reads only those made before it.
  for (const auto& [source, tensors] : intermediates) {
    if (source == kept) continue;
    Substitution substitute(arena.graph, [source = source, &tensors = tensors](Expr leaf) {
      const auto& read = std::get<op::Read>(leaf->op);
      return read.source == source ? tensors[read.tensor] : leaf;
    });
    for (Expr& value : values) {
      if (value) value = substitute(value);
      if (!value || value->depth <= kMaxDepth) continue;
      reject_recipe(fmt::format("a tensor would go through more than {} operations", kMaxDepth),
                    "run the chain in two parts, with --to");
    }
  }
  return values;
}

}  // namespace regraft
