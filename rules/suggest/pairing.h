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

// What shapes cannot confirm.
enum class Uncertainty : uint8_t { pairing, layers, axes, fusion, stacking, reshape, values };

// One side has a single item.
struct Pairing {
  std::vector<TensorRecord*> sources;
  std::vector<TensorRecord*> targets;
  std::vector<LayoutTransform> transforms{};  // Those still possible, the likeliest first.
  std::set<Uncertainty> uncertainties{};
  bool is_confirmed = false;  // By values.

  bool is_fusion() const { return sources.size() + targets.size() > 2; }
};

// All that fit the shapes, the plainest first.
std::vector<LayoutTransform> possible_transforms(const Pairing& pairing);
bool fits(const Pairing& pairing, const LayoutTransform& transform);
// Whether it is a reshape that does more than add or remove axes of size 1.
bool merges_or_splits_axes(const Pairing& pairing, const LayoutTransform& transform);

// Values that are all alike, such as a bias of zeros, agree without showing anything.
enum class Evidence : uint8_t { differ, inconclusive, agree };

// Compares a few elements of each part, allowing for a cast.
Evidence probe_values(const Model& source, const Model& target, const Pairing& pairing,
                      const LayoutTransform& transform);

// Leaves each pairing one arrangement. Where shapes allow several, as for a square matrix, it does
// as the tensors like it whose shapes allow just one, and notes the doubt.
void choose_transforms(std::vector<Pairing>& pairings);

// Decides which source tensors become which of the target, by values where both have the same
// ones, and else by shapes, names and order. Each pairing comes with one arrangement.
std::vector<Pairing> match_models(Model& source, Model& target);

}  // namespace regraft::suggest
