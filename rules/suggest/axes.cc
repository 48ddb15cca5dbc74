#include <algorithm>
#include <map>
#include <tuple>

#include "rules/suggest/pairing.h"

namespace regraft::suggest {
namespace {

using Axes = std::vector<int>;
// The rank, the last segment, and whether it is in a layer, since embeddings are seldom transposed.
using TensorKind = std::tuple<size_t, std::string, bool>;

TensorKind kind_of_source(const Pairing& pairing) {
  const TensorRecord& source = *pairing.sources[0];
  return {source.shape.size(), source.name.back().skeleton, !numbers_of(source.name).empty()};
}

bool is_kernel(const TensorRecord& tensor) {
  return tensor.name.back().skeleton.find("kernel") != std::string::npos;
}

}  // namespace

void choose_transforms(std::vector<Pairing>& pairings) {
  // Each pairing votes for the orders of axes that it allows.
  std::map<TensorKind, std::map<Axes, int64_t>> votes;
  std::set<size_t> transposed_ranks;
  std::set<TensorKind> kept_kinds;  // Some tensor of these can only stay as it is.
  for (const Pairing& pairing : pairings) {
    for (const LayoutTransform& one : pairing.transforms)
      ++votes[kind_of_source(pairing)][one.axes];
    if (!pairing.transforms[0].axes.empty())
      transposed_ranks.insert(pairing.sources[0]->shape.size());
    if (std::ranges::all_of(pairing.transforms, [](const auto& one) { return one.axes.empty(); }))
      kept_kinds.insert(kind_of_source(pairing));
  }

  for (Pairing& pairing : pairings) {
    const TensorRecord& source = *pairing.sources[0];
    const TensorRecord& target = *pairing.targets[0];
    std::map<Axes, int64_t>& tally = votes[kind_of_source(pairing)];
    const bool changes_framework = is_kernel(source) != is_kernel(target);
    const LayoutTransform best =
        *std::ranges::max_element(pairing.transforms, {}, [&](const LayoutTransform& one) {
          return std::tuple(tally[one.axes], changes_framework != one.axes.empty());
        });

    const bool may_be_transposed = transposed_ranks.contains(source.shape.size()) ||
                                   changes_framework ||
                                   (source.shape.size() == 2 && source.name != target.name &&
                                    !kept_kinds.contains(kind_of_source(pairing)));
    if (pairing.transforms.size() > 1 && may_be_transposed)
      pairing.uncertainties.insert(Uncertainty::axes);
    // If others like it keep their axes, it may well be another tensor, such as `up` for `down`.
    if (!best.axes.empty() && !pairing.is_confirmed && source.name != target.name &&
        kept_kinds.contains(kind_of_source(pairing)))
      pairing.uncertainties.insert(Uncertainty::pairing);
    if (merges_or_splits_axes(pairing, best) && !pairing.is_confirmed)
      pairing.uncertainties.insert(Uncertainty::reshape);
    pairing.transforms = {best};
  }
}

}  // namespace regraft::suggest
