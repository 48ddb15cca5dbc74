
#include <fmt/format.h>

#include "engine/plan/substitute.h"
#include "rules/sources/sources.h"
#include "rules/syntax/reject.h"

namespace regraft {

SourceId Compilation::add_intermediate(std::vector<Expr> values) {
  intermediates.push_back(std::move(values));
  return {static_cast<int>(intermediates.size()) - 1, true};
}

std::vector<Expr> Compilation::substitute_intermediates(std::vector<Expr> values,
                                                        std::optional<SourceId> kept) {
  // The latest goes first, since it may read earlier ones.
  for (int index = static_cast<int>(intermediates.size()); index-- > 0;) {
    const SourceId source{index, true};
    if (source == kept) continue;
    Substitution substitute(arena.graph, [&](Expr node) {
      const auto* read = std::get_if<op::Read>(&node->op);
      return read && read->source == source ? intermediates[index][read->tensor] : nullptr;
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
