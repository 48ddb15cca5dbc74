#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/compare/compare.h"
#include "rules/suggest/names.h"

namespace regraft::suggest {

// A tensor to be placed, or a stack of them that the other model holds as one.
struct TensorRecord {
  Name name;
  DType dtype{};
  Shape shape;
  std::vector<const Weight*> weights;  // Several for a stack.
  std::vector<size_t> varying{};       // Which of its numbers differ among names like it.
  int64_t module_elements = 0;         // Of the largest tensor beside it, itself included.
  bool is_available = true;
  bool in_matched_family = false;  // Its family is paired, perhaps without it.

  bool is_stack() const { return weights.size() > 1; }
};

// One side's tensors, in the model's order.
struct Model {
  const Source& source;
  std::vector<TensorRecord> tensors{};
  // The starts of the names of its stacks, such as `layers.*.experts`, with the numbers left open.
  std::vector<Name> stacks{};

  // An element's value, or its real part. Empty for a packed dtype.
  std::optional<double> value_at(const TensorRecord& tensor, Shape index) const;
};

// `names` has the name under which to treat each of the view's weights.
Model make_model(WeightsView view, const std::vector<std::string>& names);

// Where `other` has [8, ...] for the tensors `experts.0` to `experts.7`, makes them one item.
void stack_to_match(Model& model, const Model& other);

}  // namespace regraft::suggest
