#pragma once

#include "rules/apply/migrated_weights.h"

namespace regraft {

bool may_be_parameter(const Tensor& tensor);

// The model's parameters before and after, as `model.parameters()` would list them: no buffers,
// and a tied tensor once.
struct Parameters {
  explicit Parameters(const MigratedWeights& result);

  std::vector<const SourceTensor*> before;
  std::vector<const Tensor*> after;
  bool is_order_guessed = false;
};

// What the rules did that could make an entry or a config wrong. A cast is no such change.
struct WeightChanges {
  // From the mildest on.
  enum class Kind : uint8_t { none, renamed, values, layout, dropped };

  WeightChanges(const MigratedWeights& result, const Parameters& parameters);
  bool any() const { return names || of_any != Kind::none; }

  std::vector<Kind> by_origin;
  std::vector<bool> is_renamed;   // By origin too, since a worse change may hide that.
  std::vector<bool> is_relisted;  // A tied parameter that is now listed under another of its names.
  Kind of_any = Kind::none;
  bool names = false;           // Of any tensor, a tensor added or dropped included.
  bool shapes = false;          // Of any tensor that keeps its name.
  bool adds = false;            // Some parameter is new.
  std::string parameter_order;  // How the parameters changed in number or order, if they did.
  Span span;                    // Of a rule that is to blame.
};

}  // namespace regraft
