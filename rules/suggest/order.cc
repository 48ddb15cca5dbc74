#include "rules/suggest/order.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "rules/suggest/words.h"

namespace regraft::suggest {
namespace {

using Tensors = std::vector<TensorRecord*>;

constexpr size_t kMaxParts = 4;

bool roles_agree(const TensorRecord& a, const TensorRecord& b) {
  return vector_role(a).empty() || vector_role(b).empty() || vector_role(a) == vector_role(b);
}

// Their names differ in one segment, and that is no layer's number.
bool are_siblings(const Name& a, const Name& b) {
  if (a.size() != b.size()) return false;
  const auto [left, right] = std::ranges::mismatch(a, b);
  return left != a.end() && left->skeleton != "." && std::equal(left + 1, a.end(), right + 1);
}

// A tensor alone, and with each number of the siblings that are used right after it.
std::vector<Tensors> runs_from(std::span<TensorRecord> tensors) {
  TensorRecord& first = tensors.front();
  std::vector<Tensors> runs = {{&first}};
  for (TensorRecord& next : tensors.subspan(1)) {
    if (!next.is_available || next.shape.size() != first.shape.size() || !roles_agree(first, next))
      continue;
    const auto is_sibling = [&](const auto* part) { return are_siblings(part->name, next.name); };
    if (runs.size() == kMaxParts || !std::ranges::all_of(runs.back(), is_sibling)) break;
    runs.emplace_back(Tensors(runs.back())).push_back(&next);
    std::ranges::stable_sort(runs.back(), {}, [](const TensorRecord* part) {
      return fusion_order(words_of(name_text(part->name)));
    });
  }
  return runs;
}

std::optional<Pairing> first_that_fits(Model& source, const std::vector<Tensors>& target_runs) {
  for (size_t i = 0; i < source.tensors.size(); ++i) {
    if (!source.tensors[i].is_available || !roles_agree(source.tensors[i], *target_runs[0][0]))
      continue;
    for (const Tensors& sources : runs_from(std::span(source.tensors).subspan(i))) {
      for (const Tensors& targets : target_runs) {
        if (sources.size() > 1 && targets.size() > 1) break;
        Pairing pairing{sources, targets};
        pairing.transforms = possible_transforms(pairing);
        if (!pairing.transforms.empty()) return pairing;
      }
    }
  }
  return std::nullopt;
}

bool is_in_doubt(const Pairing& pairing) {
  return pairing.uncertainties.contains(Uncertainty::pairing);
}

// Leaves the pairings as they are, unless nearly all of the other tensors agree one for one.
bool pair_the_rest(Model& source, Model& target, std::vector<Pairing> kept,
                   std::vector<Pairing>& pairings) {
  std::unordered_set<const TensorRecord*> taken;
  for (const Pairing& pairing : kept) {
    taken.insert(pairing.sources.begin(), pairing.sources.end());
    taken.insert(pairing.targets.begin(), pairing.targets.end());
  }
  const auto rest_of = [&](Model& model) {
    Tensors rest;
    for (TensorRecord& tensor : model.tensors) {
      if (!taken.contains(&tensor)) rest.push_back(&tensor);
    }
    return rest;
  };
  const Tensors from = rest_of(source);
  const Tensors to = rest_of(target);
  if (from.size() != to.size()) return false;
  size_t misfits = 0;  // Such as a new head.
  for (size_t i = 0; i < to.size(); ++i) {
    Pairing pairing{{from[i]}, {to[i]}, {}, {Uncertainty::pairing}};
    if (roles_agree(*from[i], *to[i])) pairing.transforms = possible_transforms(pairing);
    const bool agrees = !pairing.transforms.empty() && pairing.transforms[0] == LayoutTransform();
    if (!agrees && ++misfits * 10 > to.size()) return false;
    if (!pairing.transforms.empty()) kept.push_back(std::move(pairing));
  }
  pairings = std::move(kept);
  return true;
}

// A model's modules in order, each known by its place and the shape of its first tensor.
struct Modules {
  explicit Modules(const Model& model) {
    std::optional<std::string> last;
    for (const TensorRecord& tensor : model.tensors) {
      const size_t depth = std::max<size_t>(tensor.name.size() - 1, 1);
      const std::string module = name_text(std::span(tensor.name).first(depth));
      if (module != last) shapes.push_back(tensor.shape);
      last = module;
      place[&tensor] = std::ssize(shapes) - 1;
    }
  }

  // Modules such as q, k and v may be declared in any order.
  bool has_twin_beside(int64_t i) const {
    return (i > 0 && shapes[i - 1] == shapes[i]) ||
           (i + 1 < std::ssize(shapes) && shapes[i + 1] == shapes[i]);
  }

  std::vector<Shape> shapes;
  std::map<const TensorRecord*, int64_t> place;
};

void trust_neighbours(const Modules& from, const Modules& to, std::vector<Pairing>& pairings) {
  // The models' starts are paired, and so are their ends.
  std::set<std::pair<int64_t, int64_t>> links = {{-1, -1}, {from.shapes.size(), to.shapes.size()}};
  for (const Pairing& pairing : pairings) {
    for (const TensorRecord* source : pairing.sources) {
      for (const TensorRecord* target : pairing.targets)
        links.emplace(from.place.at(source), to.place.at(target));
    }
  }
  for (Pairing& pairing : pairings) {
    const int64_t i = from.place.at(pairing.sources[0]);
    const int64_t j = to.place.at(pairing.targets[0]);
    if (links.contains({i - 1, j - 1}) && links.contains({i + 1, j + 1}) &&
        !from.has_twin_beside(i) && !to.has_twin_beside(j)) {
      pairing.uncertainties.erase(Uncertainty::pairing);
    }
  }
}

}  // namespace

std::vector<Pairing> match_by_order_of_use(Model& source, Model& target) {
  std::vector<Pairing> pairings;
  for (size_t i = 0; i < target.tensors.size(); ++i) {
    if (!target.tensors[i].is_available) continue;
    std::optional<Pairing> pairing =
        first_that_fits(source, runs_from(std::span(target.tensors).subspan(i)));
    if (!pairing) continue;
    for (const Tensors* side : {&pairing->sources, &pairing->targets}) {
      for (TensorRecord* tensor : *side) tensor->is_available = false;
    }
    if (pairing->is_fusion() || pairing->sources[0]->name != pairing->targets[0]->name)
      pairing->uncertainties = {pairing->is_fusion() ? Uncertainty::fusion : Uncertainty::pairing};
    pairings.push_back(std::move(*pairing));
  }
  return pairings;
}

void weigh_order(Model& source, Model& target, std::vector<Pairing>& pairings) {
  if (!source.source.checkpoint().has_order || !target.source.checkpoint().has_order) return;
  std::vector<Pairing> certain = pairings;
  std::erase_if(certain, is_in_doubt);
  if (!pair_the_rest(source, target, certain, pairings)) {
    // Related names can mislead, as when two libraries number a block's layers differently.
    std::erase_if(certain,
                  [](const Pairing& one) { return one.sources[0]->name != one.targets[0]->name; });
    pair_the_rest(source, target, std::move(certain), pairings);
  }
  trust_neighbours(Modules(source), Modules(target), pairings);
}

}  // namespace regraft::suggest
