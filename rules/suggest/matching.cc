#include <algorithm>
#include <map>

#include "rules/suggest/candidates.h"
#include "rules/suggest/order.h"
#include "rules/suggest/pairing.h"

namespace regraft::suggest {
namespace {

constexpr size_t kMaxWildcards = 4;
constexpr double kSimilarNames = 0.5;
constexpr double kClearLead = 0.1;  // In the similarity of names.

using Indices = std::vector<int64_t>;
using LayerMap = std::map<Indices, Indices>;  // From a target's layer to the source's.
using ModuleKey = std::set<std::string>;

ModuleKey modules_of(const Candidate& candidate) {
  ModuleKey key;
  for (const Family* family : candidate.sources) key.insert('<' + family->module);
  for (const Family* family : candidate.targets) key.insert('>' + family->module);
  return key;
}

// If one tensor of a module agrees in value, trust the others too, even if they are all zeros.
void share_evidence_in_modules(std::vector<Candidate>& candidates) {
  std::map<ModuleKey, const Candidate*> agreeing;
  for (const Candidate& candidate : candidates) {
    if (candidate.evidence == Evidence::agree) agreeing[modules_of(candidate)] = &candidate;
  }
  for (Candidate& candidate : candidates) {
    const auto found = agreeing.find(modules_of(candidate));
    if (found == agreeing.end() || candidate.evidence != Evidence::inconclusive ||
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

// If the depths differ, takes evenly spaced layers if one divides the other, or else equal numbers.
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

// Whether the names alone decide the match, even among tensors of the same shape.
bool names_are_conclusive(const Candidate& candidate) {
  const Family& source = *candidate.sources[0];
  const Family& target = *candidate.targets[0];
  return candidate.has_same_name() || (source.role == target.role && source.words == target.words);
}

bool overlaps_matched_family(const Candidate& candidate) {
  const auto has_one = [](const Family* family) {
    return std::ranges::any_of(family->members, &TensorRecord::in_matched_family);
  };
  return std::ranges::any_of(candidate.sources, has_one) ||
         std::ranges::any_of(candidate.targets, has_one);
}

// One round of matching, among the families with a given number of wildcards.
class MatchingRound {
 public:
  MatchingRound(const ModelPair& models, size_t wildcards, std::vector<Pairing>& pairings)
      : models_(models),
        pairings_(pairings),
        sources_(families_of(models.source, wildcards)),
        targets_(families_of(models.target, wildcards)),
        candidates_(find_candidates(models, sources_, targets_, wildcards)) {}

  void run() {
    share_evidence_in_modules(candidates_);
    std::ranges::stable_sort(candidates_, std::greater(), &Candidate::score);
    for (const Candidate& candidate : candidates_) {
      if (candidate.is_fusion()) continue;
      for (const Family* family : {candidate.sources[0], candidate.targets[0]})
        candidates_of_[family].push_back(&candidate);
    }
    for (const Candidate& candidate : candidates_) {
      if (std::ranges::all_of(candidate.sources, &Family::is_available) &&
          std::ranges::all_of(candidate.targets, &Family::is_available)) {
        try_to_commit(candidate);
      }
    }
  }

 private:
  struct LayerMatch {
    LayerMap layers;
    bool is_confirmed = false;
  };

  // All families with the same pair of prefixes use the same mapping of layers.
  LayerMatch layers_for(const Candidate& candidate) const {
    const Family& source = *candidate.sources[0];
    const Family& target = *candidate.targets[0];
    if (const auto known = layers_by_prefix_.find({source.prefix, target.prefix});
        known != layers_by_prefix_.end()) {
      const auto has = [&](const Indices& one) { return known->second.layers.contains(one); };
      if (known->second.is_confirmed && std::ranges::all_of(target.indices, has))
        return known->second;
    }
    LayerMatch layer_match{guess_layers(source, target)};
    if (candidate.evidence != Evidence::agree || target.wildcards() != 1) return layer_match;
    LayerMap by_values;
    std::set<size_t> used;
    for (size_t i = 0; i < target.members.size(); ++i) {
      const std::optional<size_t> member = models_.find_by_values(candidate, i);
      if (member && used.insert(*member).second)
        by_values[target.indices[i]] = source.indices[*member];
    }
    const bool is_whole = used.size() == std::min(source.members.size(), target.members.size());
    return is_whole ? LayerMatch{by_values, true} : layer_match;
  }

  // Families of different depth match only if their prefixes are already paired, or if their names
  // are related and neither prefix is paired with another.
  bool may_differ_in_depth(const Candidate& candidate) const {
    const std::pair own = {candidate.sources[0]->prefix, candidate.targets[0]->prefix};
    if (layers_by_prefix_.contains(own)) return true;
    return candidate.name_similarity >= kRelatedNames &&
           std::ranges::none_of(layers_by_prefix_, [&](const auto& entry) {
             return entry.first.first == own.first || entry.first.second == own.second;
           });
  }

  // It is no guess if its names are similar, and no rival that is still open comes close.
  bool is_guess(const Candidate& candidate) {
    if (candidate.evidence == Evidence::agree || candidate.has_same_name()) return false;
    // One side may count its layers downwards, as a decoder does.
    const auto counts_down = [](const Family* family) {
      return family->members.size() > 1 && family->members[0] > family->members[1];
    };
    if (counts_down(candidate.sources[0]) != counts_down(candidate.targets[0])) return true;
    if (names_are_conclusive(candidate)) return false;
    const auto has_same_suffix = [](const Candidate& one) {
      return one.sources[0]->suffix_words == one.targets[0]->suffix_words &&
             one.sources[0]->role == one.targets[0]->role;
    };
    const auto is_rival = [&](const Candidate* other) {
      if (other == &candidate || settled_.contains(other->sources[0]) ||
          settled_.contains(other->targets[0]))
        return false;
      return has_same_suffix(candidate)
                 ? has_same_suffix(*other)
                 : other->name_similarity > candidate.name_similarity - kClearLead;
    };
    return (!has_same_suffix(candidate) && candidate.name_similarity < kSimilarNames) ||
           std::ranges::any_of(candidates_of_[candidate.sources[0]], is_rival) ||
           std::ranges::any_of(candidates_of_[candidate.targets[0]], is_rival);
  }

  // Empty if some layer's shapes do not fit.
  std::vector<Pairing> pairings_of(const Candidate& candidate, const LayerMap& layers) const {
    const std::vector<Indices>& sources = candidate.sources[0]->indices;
    const std::vector<Indices>& targets = candidate.targets[0]->indices;
    std::vector<Pairing> matched;
    std::vector<LayoutTransform> transforms = candidate.transforms;
    for (size_t i = 0; i < targets.size(); ++i) {
      if (!layers.contains(targets[i])) continue;
      const auto source = std::ranges::lower_bound(sources, layers.at(targets[i]));
      if (source == sources.end() || *source != layers.at(targets[i])) continue;
      matched.push_back(candidate.pairing(source - sources.begin(), i));
      std::erase_if(transforms,
                    [&](const LayoutTransform& one) { return !fits(matched.back(), one); });
    }
    if (transforms.empty()) return {};
    for (Pairing& pairing : matched) pairing.transforms = transforms;
    return matched;
  }

  void confirm_by_values(Pairing& pairing) const {
    bool differs = models_.use_values;
    for (const LayoutTransform& transform : pairing.transforms) {
      const Evidence evidence = models_.probe(pairing, transform);
      differs = differs && evidence == Evidence::differ;
      if (evidence != Evidence::agree) continue;
      pairing.transforms = {LayoutTransform(transform)};
      pairing.uncertainties.clear();
      pairing.is_confirmed = true;
      return;
    }
    if (differs) pairing.uncertainties.insert(Uncertainty::values);
  }

  void try_to_commit(const Candidate& candidate) {
    const bool agrees = candidate.evidence == Evidence::agree;
    if (!agrees && overlaps_matched_family(candidate)) return;
    if (!candidate.has_same_depth() && !agrees && !may_differ_in_depth(candidate)) return;
    const LayerMatch layer_match = layers_for(candidate);
    std::vector<Pairing> matched = pairings_of(candidate, layer_match.layers);
    if (matched.empty() && !(candidate.transforms.empty() && models_.values_may_differ)) return;

    std::set<Uncertainty> uncertainties;
    if (candidate.is_fusion() && !agrees) uncertainties.insert(Uncertainty::fusion);
    if (!candidate.is_fusion() && is_guess(candidate)) uncertainties.insert(Uncertainty::pairing);
    if (!candidate.has_same_depth() && !layer_match.is_confirmed)
      uncertainties.insert(Uncertainty::layers);
    for (Pairing& pairing : matched) {
      pairing.uncertainties = uncertainties;
      if (pairing.sources[0]->is_stack() != pairing.targets[0]->is_stack() && !agrees) {
        pairing.uncertainties.insert(Uncertainty::stacking);
      }
      confirm_by_values(pairing);
      if (!models_.values_may_differ && pairing.uncertainties.contains(Uncertainty::values)) return;
    }
    pairings_.insert(pairings_.end(), matched.begin(), matched.end());
    if (candidate.sources[0]->wildcards() > 0) {
      layers_by_prefix_.try_emplace({candidate.sources[0]->prefix, candidate.targets[0]->prefix},
                                    layer_match);
    }
    if (!uncertainties.contains(Uncertainty::pairing)) {
      settled_.insert(candidate.sources.begin(), candidate.sources.end());
      settled_.insert(candidate.targets.begin(), candidate.targets.end());
    }
    mark_matched(candidate, matched);
  }

  // Layers that are left over may later match only tensors with the same values.
  void mark_matched(const Candidate& candidate, const std::vector<Pairing>& matched) const {
    for (const auto side : {&Candidate::sources, &Candidate::targets}) {
      for (Family* family : candidate.*side) {
        family->is_available = false;
        for (TensorRecord* tensor : family->members) {
          tensor->in_matched_family = true;
          tensor->is_available = !models_.values_may_differ;
        }
      }
    }
    for (const Pairing& pairing : matched) {
      for (const auto side : {&Pairing::sources, &Pairing::targets}) {
        for (TensorRecord* tensor : pairing.*side) tensor->is_available = false;
      }
    }
  }

  const ModelPair& models_;
  std::vector<Pairing>& pairings_;
  std::vector<Family> sources_;
  std::vector<Family> targets_;
  std::vector<Candidate> candidates_;
  std::map<const Family*, std::vector<const Candidate*>> candidates_of_;
  std::set<const Family*> settled_;  // Paired, and not by a guess.
  std::map<std::pair<std::string, std::string>, LayerMatch> layers_by_prefix_;
};

// A number may count layers, or name a role as in `fc1`. So tensors that do not match with every
// number as a wildcard are tried again with fewer wildcards.
std::vector<Pairing> match_in_rounds(ModelPair models) {
  size_t max_wildcards = 0;
  for (Model* model : {&models.source, &models.target}) {
    for (TensorRecord& tensor : model->tensors) {
      tensor.is_available = true;
      tensor.in_matched_family = false;
      max_wildcards = std::max(max_wildcards, tensor.varying.size());
    }
  }
  std::vector<Pairing> pairings;
  // Match equal values first, so that a similar name cannot take a tensor's true partner.
  for (const bool values_may_differ : {false, true}) {
    if (!values_may_differ && !models.use_values) continue;
    models.values_may_differ = values_may_differ;
    for (Model* model : {&models.source, &models.target}) {
      for (TensorRecord& tensor : model->tensors)
        tensor.is_available = tensor.is_available && !tensor.in_matched_family;
    }
    for (size_t wildcards = std::min(max_wildcards, kMaxWildcards) + 1; wildcards-- > 0;) {
      MatchingRound(models, wildcards, pairings).run();
    }
  }
  return pairings;
}

std::vector<Pairing> pair_tensors(Model& source, Model& target, PairBy evidence) {
  if (evidence == PairBy::order) return match_by_order_of_use(source, target);
  if (evidence == PairBy::values && source.source.checkpoint().has_data &&
      target.source.checkpoint().has_data) {
    std::vector<Pairing> pairings = match_in_rounds({source, target, true});
    // If few values agree, the target was initialized or trained separately, so ignore values.
    if (std::ranges::count_if(pairings, &Pairing::is_confirmed) * 10 > std::ssize(pairings))
      return pairings;
  }
  std::vector<Pairing> pairings = match_in_rounds({source, target, false});
  weigh_order(source, target, pairings);
  return pairings;
}

}  // namespace

std::vector<Pairing> match_models(Model& source, Model& target, PairBy evidence) {
  std::vector<Pairing> pairings = pair_tensors(source, target, evidence);
  choose_transforms(pairings);
  std::ranges::sort(pairings, {}, [](const Pairing& pairing) { return pairing.targets[0]; });
  doubt_order_within_axes(target, pairings);
  return pairings;
}

}  // namespace regraft::suggest
