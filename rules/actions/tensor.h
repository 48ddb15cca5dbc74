#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/core/diagnostic.h"
#include "engine/plan/expr.h"

namespace regraft {

// One thing that a rule did to a tensor, and the tensor as it then stood.
struct Change {
  Span span;
  std::string_view action;
  std::string note;
  std::string name;
  Expr value{};
  int64_t action_index = 0;  // Counts the actions that have run.
};

// Where a tensor has been. This belongs to the name, not to the expression.
struct Lineage {
  std::vector<const Change*> changes;
  std::shared_ptr<const std::vector<int>> origins;  // Ascending indices of source tensors, or null.

  const std::vector<int>& origin_list() const;
  bool has_origin(int origin) const;
};

Lineage lineage_of(int origin);
// Keeps one change for each action of the recipe.
Lineage join_lineages(const std::vector<const Lineage*>& lineages);

struct StoredWeight;

// What a tensor is to a quantized weight. From `codes` on, it holds them, or was made of them.
enum class Role : uint8_t { plain, other, scale, codes, computed_codes, mixed_codes };

// A member of the working set.
struct Tensor {
  std::string name;
  Expr value{};                    // Null for `_extra_state`, and for a name that has no value yet.
  std::optional<ValueId> extra{};  // `_extra_state` and the like, in the source's tree.
  uint64_t identity = 0;           // Tensors that agree in this and in value are tied.
  bool buffer = false;
  bool failed = false;       // An error names it, so later checks stay quiet about it.
  bool is_fallback = false;  // Initialized only for want of a value, so it yields to a tied twin.
  int visibility = 0;        // How many enclosing `use` rules with a `match` have let it through.
  Lineage lineage{};
  bool is_extra_from_target = false;  // Then `extra` is in the target's tree.
  Role role = Role::plain;
  std::optional<DType>
      skipped_cast{};  // A cast of everything, which only `compute` applies to a part.
  const StoredWeight* part_of = nullptr;

  bool holds_codes() const { return role >= Role::codes; }
  // Equal for tied tensors. It needs a value.
  uint64_t tie() const;
  bool is_vacant() const { return !value && !extra && !failed; }
  Span last_span() const { return lineage.changes.empty() ? Span() : lineage.changes.back()->span; }
};

// Equal for equal arguments, so that tensors which are treated alike stay tied.
uint64_t derive_identity(uint64_t identity, uint64_t detail);

struct Drop {
  Lineage lineage;
  Span span;
  std::string_view action;
  std::string note;
  int64_t action_index = 0;
};

}  // namespace regraft
