#include <algorithm>
#include <map>
#include <unordered_set>

#include "rules/suggest/order.h"

namespace regraft::suggest {
namespace {

constexpr size_t kMaxAlignedPairs = 4'000'000;

using TensorSet = std::unordered_set<const TensorRecord*>;

bool is_in_doubt(const Pairing& pairing) {
  return pairing.uncertainties.contains(Uncertainty::pairing);
}

TensorSet tensors_of(const std::vector<Pairing>& pairings) {
  TensorSet tensors;
  for (const Pairing& pairing : pairings) {
    tensors.insert(pairing.sources.begin(), pairing.sources.end());
    tensors.insert(pairing.targets.begin(), pairing.targets.end());
  }
  return tensors;
}

Tensors rest_of(Model& model, const TensorSet& taken) {
  Tensors rest;
  for (TensorRecord& tensor : model.tensors) {
    if (!taken.contains(&tensor)) rest.push_back(&tensor);
  }
  return rest;
}

Pairing guessed(TensorRecord* source, TensorRecord* target) {
  Pairing pairing{{source}, {target}, {}, {Uncertainty::pairing}};
  if (roles_agree(*source, *target)) pairing.transforms = possible_transforms(pairing);
  return pairing;
}

// Leaves the pairings as they are, unless nearly all of the other tensors agree one for one.
bool pair_one_for_one(Model& source, Model& target, std::vector<Pairing> kept,
                      std::vector<Pairing>& pairings) {
  const TensorSet taken = tensors_of(kept);
  const Tensors from = rest_of(source, taken);
  const Tensors to = rest_of(target, taken);
  if (from.size() != to.size()) return false;
  size_t misfits = 0;  // Such as a new head.
  for (size_t i = 0; i < to.size(); ++i) {
    Pairing pairing = guessed(from[i], to[i]);
    const bool agrees = !pairing.transforms.empty() && pairing.transforms[0] == LayoutTransform();
    if (!agrees && ++misfits * 10 > to.size()) return false;
    if (!pairing.transforms.empty()) kept.push_back(std::move(pairing));
  }
  pairings = std::move(kept);
  return true;
}

std::vector<Tensors> modules_among(const Tensors& tensors) {
  const auto module = [](const TensorRecord* tensor) {
    return std::span(tensor->name).first(std::max<size_t>(tensor->name.size() - 1, 1));
  };
  std::vector<Tensors> modules;
  for (TensorRecord* tensor : tensors) {
    if (modules.empty() || !std::ranges::equal(module(modules.back()[0]), module(tensor)))
      modules.emplace_back();
    modules.back().push_back(tensor);
  }
  return modules;
}

// The longest common subsequence of modules with the same shapes: each source by its target.
// Among equal choices it takes the earliest.
std::map<Tensors, Tensors> aligned(const std::vector<Tensors>& from,
                                   const std::vector<Tensors>& to) {
  const auto are_alike = [&](size_t i, size_t j) {
    return std::ranges::equal(from[i], to[j], [](const TensorRecord* a, const TensorRecord* b) {
      return a->shape == b->shape && kind_of(a->dtype) == kind_of(b->dtype) && roles_agree(*a, *b);
    });
  };
  std::vector longest(from.size() + 1, std::vector<int>(to.size() + 1));
  for (size_t i = from.size(); i-- > 0;) {
    for (size_t j = to.size(); j-- > 0;) {
      longest[i][j] = are_alike(i, j) ? longest[i + 1][j + 1] + 1
                                      : std::max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  std::map<Tensors, Tensors> sources;
  for (size_t i = 0, j = 0; i < from.size() && j < to.size();) {
    if (are_alike(i, j)) {
      sources[to[j++]] = from[i++];
    } else {
      ++(longest[i + 1][j] >= longest[i][j + 1] ? i : j);
    }
  }
  return sources;
}

// A module that is added to a sequence, or taken out, gives its number to another. So names with
// numbers give way, if pairing whole modules in order places more tensors.
void pair_shifted_modules(Model& source, Model& target, std::vector<Pairing>& pairings) {
  std::vector<Pairing> kept;
  std::vector<Pairing> released;
  for (const Pairing& one : pairings) {
    const Name& name = one.sources[0]->name;
    const bool may_have_shifted = name == one.targets[0]->name && !numbers_of(name).empty();
    const bool is_released =
        (may_have_shifted || is_in_doubt(one)) && !one.uncertainties.contains(Uncertainty::layers);
    (is_released ? released : kept).push_back(one);
  }
  TensorSet taken = tensors_of(kept);
  const auto free_modules = [&](Model& model) {
    std::vector<Tensors> modules = modules_among(rest_of(model, {}));
    std::erase_if(modules, [&](const Tensors& module) {
      return std::ranges::any_of(module, [&](const auto* one) { return taken.contains(one); });
    });
    return modules;
  };
  std::vector<Tensors> from = free_modules(source);
  std::vector<Tensors> to = free_modules(target);
  if (from.size() * to.size() > kMaxAlignedPairs) return;
  const std::map<Tensors, Tensors> earliest = aligned(from, to);
  std::ranges::reverse(from);
  std::ranges::reverse(to);
  std::map<Tensors, Tensors> latest = aligned(from, to);
  for (const auto& [targets, sources] : earliest) {
    for (size_t i = 0; i < targets.size(); ++i) {
      Pairing& pairing = kept.emplace_back(guessed(sources[i], targets[i]));
      if (latest[targets] != sources) pairing.uncertainties = {Uncertainty::layers};
    }
  }
  taken = tensors_of(kept);
  for (Pairing& pairing : released) {
    if (taken.contains(pairing.sources[0]) || taken.contains(pairing.targets[0])) continue;
    pairing.uncertainties.insert(Uncertainty::pairing);
    kept.push_back(std::move(pairing));
  }
  if (tensors_of(kept).size() > tensors_of(pairings).size()) pairings = std::move(kept);
}

// The place of each tensor's module, and whether that could be declared in another's place.
struct Places {
  explicit Places(Model& model) {
    const std::vector<Tensors> modules = modules_among(rest_of(model, {}));
    count = std::ssize(modules);
    // Such as two towers, whose names differ in one word.
    std::map<std::pair<std::string, Shape>, std::vector<std::pair<int64_t, std::string>>> siblings;
    for (int64_t i = 0; i < count; ++i) {
      for (const TensorRecord* tensor : modules[i]) of[tensor] = i;
      const TensorRecord& first = *modules[i][0];
      if (i > 0 && modules[i - 1][0]->shape == first.shape) twins.insert({i - 1, i});
      for (size_t segment = 0; segment + 1 < first.name.size(); ++segment) {
        Name others = first.name;
        others[segment] = {};
        siblings[{name_text(others), first.shape}].emplace_back(i, first.name[segment].skeleton);
      }
    }
    for (const auto& [key, members] : siblings) {
      const std::string& word = members[0].second;
      if (std::ranges::all_of(members, [&](const auto& one) { return one.second == word; }))
        continue;
      for (const auto& [place, own_word] : members) twins.insert(place);
    }
  }

  std::map<const TensorRecord*, int64_t> of;
  int64_t count = 0;
  std::set<int64_t> twins;
};

void trust_neighbours(const Places& from, const Places& to, std::vector<Pairing>& pairings) {
  // The models' starts are paired, and so are their ends.
  std::set<std::pair<int64_t, int64_t>> links = {{-1, -1}, {from.count, to.count}};
  for (const Pairing& pairing : pairings) {
    for (const TensorRecord* source : pairing.sources) {
      for (const TensorRecord* target : pairing.targets)
        links.emplace(from.of.at(source), to.of.at(target));
    }
  }
  for (Pairing& pairing : pairings) {
    const int64_t i = from.of.at(pairing.sources[0]);
    const int64_t j = to.of.at(pairing.targets[0]);
    if (links.contains({i - 1, j - 1}) && links.contains({i + 1, j + 1}) &&
        !from.twins.contains(i) && !to.twins.contains(j)) {
      pairing.uncertainties.erase(Uncertainty::pairing);
    }
  }
}

}  // namespace

void weigh_order(Model& source, Model& target, std::vector<Pairing>& pairings) {
  if (!source.source.checkpoint().has_order || !target.source.checkpoint().has_order) return;
  std::vector<Pairing> certain = pairings;
  std::erase_if(certain, is_in_doubt);
  // Related names can mislead, as when two libraries number a block's layers differently.
  std::vector<Pairing> same = certain;
  std::erase_if(same, [](const auto& one) { return one.sources[0]->name != one.targets[0]->name; });
  if (!pair_one_for_one(source, target, std::move(certain), pairings))
    pair_one_for_one(source, target, std::move(same), pairings);
  if (tensors_of(pairings).size() < source.tensors.size() + target.tensors.size())
    pair_shifted_modules(source, target, pairings);
  if (std::ranges::any_of(pairings, is_in_doubt))
    trust_neighbours(Places(source), Places(target), pairings);
}

}  // namespace regraft::suggest
