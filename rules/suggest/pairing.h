#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "rules/suggest/model.h"

namespace regraft::suggest {

// How sources become targets: each is permuted, and then they are joined, split or reshaped.
struct LayoutTransform {
  std::vector<int> axes{};  // Empty if they stay as they are.
  int dim = 0;
  bool reshape = false;
  bool operator==(const LayoutTransform&) const = default;
};

// The kinds of guess that shapes alone cannot confirm.
enum class Uncertainty : uint8_t {
  pairing,
  layers,
  axes,
  fusion,
  stacking,
  reshape,
  rotary,
  flatten,
  values
};

// Source tensors and the target tensors that they become. At least one side has just one.
struct Pairing {
  std::vector<TensorRecord*> sources;
  std::vector<TensorRecord*> targets;
  std::vector<LayoutTransform> transforms{};  // Those still possible, the likeliest first.
  std::set<Uncertainty> uncertainties{};
  bool is_confirmed = false;  // The values agree.

  bool is_fusion() const { return sources.size() + targets.size() > 2; }
};

// All transforms that fit the shapes, the simplest first.
std::vector<LayoutTransform> possible_transforms(const Pairing& pairing);
bool fits(const Pairing& pairing, const LayoutTransform& transform);
// Whether it is a reshape that does more than add or remove axes of size 1.
bool merges_or_splits_axes(const Pairing& pairing, const LayoutTransform& transform);

// Values that are all the same, such as a bias of zeros, are inconclusive even if they agree.
enum class Evidence : uint8_t { differ, inconclusive, agree };

// Compares a few elements of each part, allowing for a cast.
Evidence probe_values(const Model& source, const Model& target, const Pairing& pairing,
                      const LayoutTransform& transform);

// Narrows each pairing to one transform. If several fit, as for a square matrix, it follows similar
// tensors whose shapes are unambiguous, and records the uncertainty.
void choose_transforms(std::vector<Pairing>& pairings);

// Marks the tensors whose elements may need another order within an axis, which no shape shows. The
// pairings are in the target's order.
void doubt_order_within_axes(const Model& target, std::vector<Pairing>& pairings);

// `values` falls back on `names` unless the models share them. `names` takes in shapes and order
// too. `order` is for models that list their tensors as they use them.
enum class PairBy : uint8_t { values, names, order };

// Decides which source tensors become which target tensors. Each pairing has exactly one transform.
std::vector<Pairing> match_models(Model& source, Model& target, PairBy evidence);

}  // namespace regraft::suggest
