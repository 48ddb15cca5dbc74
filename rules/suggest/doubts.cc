#include <algorithm>

#include "rules/suggest/pairing.h"
#include "rules/suggest/words.h"

namespace regraft::suggest {
namespace {

// With no table of positions a model may turn q and k, in pairs of neighbours or of halves.
void doubt_rotary_order(const Model& target, std::vector<Pairing>& pairings) {
  const auto words = [](const TensorRecord& tensor) { return words_of(name_text(tensor.name)); };
  const auto is_positions = [&](const TensorRecord& one) {
    return words(one).contains("position");
  };
  if (std::ranges::any_of(target.tensors, is_positions)) return;
  const auto module = [](const TensorRecord* tensor) {
    return tensor->name[std::max<size_t>(tensor->name.size(), 2) - 2];
  };
  for (Pairing& pairing : pairings) {
    if (pairing.is_confirmed || !pairing.uncertainties.empty() ||
        module(pairing.sources[0]) == module(pairing.targets[0]))
      continue;
    const Words own = words(*pairing.targets[0]);
    if (own.contains("q") || own.contains("k")) pairing.uncertainties.insert(Uncertainty::rotary);
  }
}

// Where kernels change their axes, so do images, and the next matrix may take one flattened.
void doubt_flattening(std::vector<Pairing>& pairings) {
  bool follows_kernel = false;
  for (Pairing& pairing : pairings) {
    const size_t rank = pairing.targets[0]->shape.size();
    if (rank == 2 && follows_kernel && !pairing.is_confirmed)
      pairing.uncertainties.insert(Uncertainty::flatten);
    if (rank >= 2) follows_kernel = rank > 3 && !pairing.transforms[0].axes.empty();
  }
}

}  // namespace

void doubt_order_within_axes(const Model& target, std::vector<Pairing>& pairings) {
  doubt_rotary_order(target, pairings);
  doubt_flattening(pairings);
}

}  // namespace regraft::suggest
