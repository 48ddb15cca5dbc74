#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/compare/compare.h"
#include "rules/suggest/names.h"

namespace regraft::suggest {

// A tensor to match, or a stack of tensors that the other model stores as one.
struct TensorRecord {
  Name name;
  DType dtype{};
  Shape shape;
  std::vector<const Weight*> weights;  // Several for a stack.
  std::vector<size_t> varying{};       // Which of its numbers vary among similar names.
  int64_t module_elements = 0;         // The size of the largest tensor in its module.
  bool is_alias = false;               // A later name of a tie, which a file may leave out.
  bool is_available = true;
  bool in_matched_family = false;  // Its family is matched, though perhaps not this layer.

  bool is_stack() const { return weights.size() > 1; }
};

// One side's tensors, in the model's order.
struct Model {
  const Source& source;
  std::vector<TensorRecord> tensors{};
  // The name prefixes of its stacks, with wildcards, such as `layers.*.experts`.
  std::vector<Name> stacks{};

  // An element's value, or its real part. Empty for a packed dtype.
  std::optional<double> value_at(const TensorRecord& tensor, Shape index) const;
};

// "bias", also for `in_proj_bias` and `bias_ih_l0`, and so on. Empty if it is no vector.
std::string_view vector_role(const TensorRecord& tensor);

bool roles_agree(const TensorRecord& a, const TensorRecord& b);

// `names` holds the name to use for each of the view's weights.
Model make_model(WeightsView view, const std::vector<std::string>& names);

// If `other` has one [8, ...] tensor for `experts.0` to `experts.7`, makes those one record.
void stack_to_match(Model& model, const Model& other);

}  // namespace regraft::suggest
