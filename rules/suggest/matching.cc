#include <algorithm>
#include <map>

#include "rules/suggest/candidates.h"
#include "rules/suggest/pairing.h"

namespace regraft::suggest {
namespace {

constexpr size_t kMostOpenNumbers = 4;
constexpr double kAlikeNames = 0.5;

using Indices = std::vector<int64_t>;
using LayerMap = std::map<Indices, Indices>;  // From a target's layer to the source's.
using ModuleKey = std::set<std::string>;

ModuleKey modules_of(const Candidate& candidate) {
  ModuleKey key;
  for (const Family* family : candidate.sources) key.insert('<' + family->module);
  for (const Family* family : candidate.targets) key.insert('>' + family->module);
  return key;
}

// Gives a module's other tensors, whose values may all be zero, the certainty of one that agrees.
void spread_evidence(std::vector<Candidate>& candidates) {
  std::map<ModuleKey, const Candidate*> agreeing;
  for (const Candidate& candidate : candidates) {
    if (candidate.evidence == Evidence::agree) agreeing[modules_of(candidate)] = &candidate;
  }
  for (Candidate& candidate : candidates) {
    const auto found = agreeing.find(modules_of(candidate));
    if (found == agreeing.end() || candidate.evidence != Evidence::none ||
        candidate.sources[0]->role.empty() || candidate.targets[0]->role.empty()) {
      continue;
    }
    for (const auto side : {&Candidate::sources, &Candidate::targets}) {
      const std::vector<Family*>& order = found->second->*side;
      std::ranges::stable_sort(candidate.*side, {}, [&](const Family* part) {
        return std::ranges::find(order, part->module, &Family::module) - order.begin();
      });
    }
    candidate.evidence = Evidence::agree;
    candidate.score += 2;
  }
}

// Where the depths differ: evenly spaced layers if one divides the other, else those of one number.
LayerMap guess_layers(const Family& source, const Family& target) {
  const size_t from = source.members.size();
  const size_t to = target.members.size();
  const auto counts_up = [](const Family& family) {
    return family.indices.back() == Indices{std::ssize(family.indices) - 1};
  };
  const bool spaced = from == to || (from % to == 0 && counts_up(source) && counts_up(target) &&
                                     source.members[0]->shape == source.members.back()->shape);
  LayerMap layers;
  for (size_t i = 0; i < to; ++i) {
    layers[target.indices[i]] = spaced ? source.indices[i * (from / to)] : target.indices[i];
  }
  return layers;
}

// Whether the names leave no other reading, even among tensors of one shape.
bool names_settle(const Candidate& candidate) {
  const Family& source = *candidate.sources[0];
  const Family& target = *candidate.targets[0];
  return candidate.has_same_name() || (source.role == target.role && source.words == target.words);
}

bool has_left_over_layers(const Candidate& candidate) {
  const auto has_one = [](const Family* family) {
    return std::ranges::any_of(family->members, &Item::is_left_over);
  };
  return std::ranges::any_of(candidate.sources, has_one) ||
         std::ranges::any_of(candidate.targets, has_one);
}

// One round of matching, among families with a given count of open numbers.
class Round {
 public:
  Round(const ModelPair& models, size_t open_numbers, std::vector<Pairing>& pairings)
      : models_(models),
        pairings_(pairings),
        sources_(families_of(models.source, open_numbers)),
        targets_(families_of(models.target, open_numbers)),
        candidates_(find_candidates(models, sources_, targets_, open_numbers)) {}

  void run() {
    spread_evidence(candidates_);
    std::ranges::stable_sort(candidates_, std::greater(), &Candidate::score);
    for (const Candidate& candidate : candidates_) {
      if (candidate.is_fusion()) continue;
      const bool tells_apart = candidate.sources[0]->own_words == candidate.targets[0]->own_words;
      for (const Family* family : {candidate.sources[0], candidate.targets[0]}) {
        ++suitors_[family].all;
        if (tells_apart) ++suitors_[family].with_own_words;
      }
    }
    for (const Candidate& candidate : candidates_) {
      if (std::ranges::all_of(candidate.sources, &Family::is_free) &&
          std::ranges::all_of(candidate.targets, &Family::is_free)) {
        try_to_commit(candidate);
      }
    }
  }

 private:
  struct Suitors {
    int all = 0;
    int with_own_words = 0;
  };
  struct StackOfLayers {
    LayerMap layers;
    bool is_confirmed = false;
  };

  // Families under one pair of stems take the same layers.
  StackOfLayers layers_for(const Candidate& candidate) const {
    const Family& source = *candidate.sources[0];
    const Family& target = *candidate.targets[0];
    if (const auto known = stems_.find({source.stem, target.stem}); known != stems_.end()) {
      const auto has = [&](const Indices& one) { return known->second.layers.contains(one); };
      if (known->second.is_confirmed && std::ranges::all_of(target.indices, has))
        return known->second;
    }
    StackOfLayers stack{guess_layers(source, target)};
    if (candidate.evidence != Evidence::agree || target.open_numbers() != 1) return stack;
    LayerMap by_values;
    std::set<size_t> used;
    for (size_t i = 0; i < target.members.size(); ++i) {
      const std::optional<size_t> member = models_.find_by_values(candidate, i);
      if (member && used.insert(*member).second)
        by_values[target.indices[i]] = source.indices[*member];
    }
    const bool is_whole = used.size() == std::min(source.members.size(), target.members.size());
    return is_whole ? StackOfLayers{by_values, true} : stack;
  }

  // Families of unlike depth need their layers to be paired already, or else related names and
  // layers that have found no others.
  bool may_differ_in_depth(const Candidate& candidate) const {
    const std::pair own = {candidate.sources[0]->stem, candidate.targets[0]->stem};
    if (stems_.contains(own)) return true;
    return candidate.name_similarity >= kRelatedNames &&
           std::ranges::none_of(stems_, [&](const auto& entry) {
             return entry.first.first == own.first || entry.first.second == own.second;
           });
  }

  bool is_guess(const Candidate& candidate) {
    if (candidate.evidence == Evidence::agree || names_settle(candidate)) return false;
    const Family& source = *candidate.sources[0];
    const Family& target = *candidate.targets[0];
    const auto [of_source, of_target] = std::pair(suitors_[&source], suitors_[&target]);
    if (of_source.all <= 1 && of_target.all <= 1) return candidate.name_similarity < kAlikeNames;
    return source.own_words != target.own_words || source.role != target.role ||
           of_source.with_own_words > 1 || of_target.with_own_words > 1;
  }

  // Empty if some layer's shapes do not fit.
  std::vector<Pairing> pairings_of(const Candidate& candidate, const LayerMap& layers) const {
    const std::vector<Indices>& sources = candidate.sources[0]->indices;
    const std::vector<Indices>& targets = candidate.targets[0]->indices;
    std::vector<Pairing> made;
    std::vector<Arrangement> arrangements = candidate.arrangements;
    for (size_t i = 0; i < targets.size(); ++i) {
      if (!layers.contains(targets[i])) continue;
      const auto source = std::ranges::lower_bound(sources, layers.at(targets[i]));
      if (source == sources.end() || *source != layers.at(targets[i])) continue;
      made.push_back(candidate.pairing(source - sources.begin(), i));
      std::erase_if(arrangements, [&](const Arrangement& one) { return !fits(made.back(), one); });
    }
    if (arrangements.empty()) return {};
    for (Pairing& pairing : made) pairing.arrangements = arrangements;
    return made;
  }

  void settle_by_values(Pairing& pairing) const {
    bool differs = models_.use_values;
    for (const Arrangement& arrangement : pairing.arrangements) {
      const Evidence evidence = models_.probe(pairing, arrangement);
      differs = differs && evidence == Evidence::differ;
      if (evidence != Evidence::agree) continue;
      pairing.arrangements = {Arrangement(arrangement)};
      pairing.doubts.clear();
      pairing.is_confirmed = true;
      return;
    }
    if (differs) pairing.doubts.insert(Doubt::values);
  }

  void try_to_commit(const Candidate& candidate) {
    const bool agrees = candidate.evidence == Evidence::agree;
    if (!agrees && has_left_over_layers(candidate)) return;
    if (!candidate.has_same_depth() && !agrees && !may_differ_in_depth(candidate)) return;
    const StackOfLayers stack = layers_for(candidate);
    std::vector<Pairing> made = pairings_of(candidate, stack.layers);
    if (made.empty() && !(candidate.arrangements.empty() && models_.values_may_differ)) return;

    std::set<Doubt> doubts;
    if (candidate.is_fusion() && !agrees) doubts.insert(Doubt::fusion);
    if (!candidate.is_fusion() && is_guess(candidate)) doubts.insert(Doubt::pairing);
    if (!candidate.has_same_depth() && !stack.is_confirmed) doubts.insert(Doubt::layers);
    for (Pairing& pairing : made) {
      pairing.doubts = doubts;
      if (pairing.sources[0]->is_stack() != pairing.targets[0]->is_stack() && !agrees) {
        pairing.doubts.insert(Doubt::stacking);
      }
      settle_by_values(pairing);
      if (!models_.values_may_differ && pairing.doubts.contains(Doubt::values)) return;
    }
    pairings_.insert(pairings_.end(), made.begin(), made.end());
    if (candidate.sources[0]->open_numbers() > 0) {
      stems_.try_emplace({candidate.sources[0]->stem, candidate.targets[0]->stem}, stack);
    }
    take(candidate, made);
  }

  // Layers that are left over are offered only to tensors with the same values.
  void take(const Candidate& candidate, const std::vector<Pairing>& made) const {
    for (const auto side : {&Candidate::sources, &Candidate::targets}) {
      for (Family* family : candidate.*side) {
        family->is_free = false;
        for (Item* item : family->members) {
          item->is_left_over = true;
          item->is_free = !models_.values_may_differ;
        }
      }
    }
    for (const Pairing& pairing : made) {
      for (const auto side : {&Pairing::sources, &Pairing::targets}) {
        for (Item* item : pairing.*side) item->is_free = false;
      }
    }
  }

  const ModelPair& models_;
  std::vector<Pairing>& pairings_;
  std::vector<Family> sources_;
  std::vector<Family> targets_;
  std::vector<Candidate> candidates_;
  std::map<const Family*, Suitors> suitors_;
  std::map<std::pair<std::string, std::string>, StackOfLayers> stems_;
};

// A number may count layers, or name a role as in `fc1`. So what does not match with all its
// numbers open is tried again with fewer.
std::vector<Pairing> match_in_rounds(ModelPair models) {
  size_t most_open = 0;
  for (Model* model : {&models.source, &models.target}) {
    for (Item& item : model->items) {
      item.is_free = true;
      item.is_left_over = false;
      most_open = std::max(most_open, item.varying.size());
    }
  }
  std::vector<Pairing> pairings;
  // Tensors with equal values go first, so that no likeness of names takes their partners.
  for (const bool values_may_differ : {false, true}) {
    if (!values_may_differ && !models.use_values) continue;
    models.values_may_differ = values_may_differ;
    for (Model* model : {&models.source, &models.target}) {
      for (Item& item : model->items) item.is_free = item.is_free && !item.is_left_over;
    }
    for (size_t open = std::min(most_open, kMostOpenNumbers) + 1; open-- > 0;) {
      Round(models, open, pairings).run();
    }
  }
  return pairings;
}

}  // namespace

std::vector<Pairing> match_models(Model& source, Model& target) {
  const bool has_values =
      source.source.checkpoint().has_data && target.source.checkpoint().has_data;
  std::vector<Pairing> pairings = match_in_rounds({source, target, has_values});
  // A target that is freshly initialized, or trained since, shares only a few constants.
  const auto confirmed = std::ranges::count_if(pairings, &Pairing::is_confirmed);
  if (has_values && confirmed * 10 <= std::ssize(pairings)) {
    pairings = match_in_rounds({source, target, false});
  }
  choose_arrangements(pairings);
  std::ranges::sort(pairings, {}, [](const Pairing& pairing) { return pairing.targets[0]; });
  return pairings;
}

}  // namespace regraft::suggest
