#include <algorithm>
#include <map>
#include <tuple>

#include "rules/suggest/pairing.h"

namespace regraft::suggest {
namespace {

using Axes = std::vector<int>;
// The rank, the last segment, and whether it is in a layer: embeddings are seldom turned.
using TensorKind = std::tuple<size_t, std::string, bool>;

TensorKind kind_of_source(const Pairing& pairing) {
  const Item& source = *pairing.sources[0];
  return {source.shape.size(), source.name.back().skeleton, !numbers_of(source.name).empty()};
}

bool is_kernel(const Item& item) {
  return item.name.back().skeleton.find("kernel") != std::string::npos;
}

}  // namespace

void choose_arrangements(std::vector<Pairing>& pairings) {
  // Each pairing votes for the orders of axes that it allows.
  std::map<TensorKind, std::map<Axes, int64_t>> votes;
  std::set<size_t> turned_ranks;
  for (const Pairing& pairing : pairings) {
    for (const Arrangement& one : pairing.arrangements) ++votes[kind_of_source(pairing)][one.axes];
    if (!pairing.arrangements[0].axes.empty())
      turned_ranks.insert(pairing.sources[0]->shape.size());
  }

  for (Pairing& pairing : pairings) {
    const Item& source = *pairing.sources[0];
    const Item& target = *pairing.targets[0];
    std::map<Axes, int64_t>& tally = votes[kind_of_source(pairing)];
    const bool changes_framework = is_kernel(source) != is_kernel(target);
    const Arrangement best =
        *std::ranges::max_element(pairing.arrangements, {}, [&](const Arrangement& one) {
          return std::tuple(tally[one.axes], changes_framework != one.axes.empty());
        });

    const bool could_be_turned = turned_ranks.contains(source.shape.size()) || changes_framework ||
                                 (source.shape.size() == 2 && source.name != target.name);
    if (pairing.arrangements.size() > 1 && could_be_turned) pairing.doubts.insert(Doubt::axes);
    if (regroups(pairing, best) && !pairing.is_confirmed) pairing.doubts.insert(Doubt::reshape);
    pairing.arrangements = {best};
  }
}

}  // namespace regraft::suggest
