#include "rules/suggest/candidates.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_map>

namespace regraft::suggest {
namespace {

// If thousands of families have one size, only those at a similar position in the model are tried.
constexpr size_t kNeighbours = 48;
constexpr size_t kMaxSearchedLayers = 256;

using FamilyList = std::vector<Family*>;

Words all_words(const FamilyList& families) {
  Words words;
  for (const Family* family : families) words.insert(family->words.begin(), family->words.end());
  return words;
}

// Whether their modules have the same size too. That tells a norm's bias from a dense layer's.
bool modules_fit(const Candidate& candidate) {
  const auto total = [](const FamilyList& families) {
    int64_t elements = 0;
    for (const Family* family : families) elements += family->members[0]->module_elements;
    return elements;
  };
  return total(candidate.sources) == total(candidate.targets);
}

// Keeps the transforms that the first layer's values allow, if there are any.
void filter_by_values(const ModelPair& models, Candidate& candidate) {
  const Pairing first = candidate.pairing(0, 0);
  std::vector<LayoutTransform> allowed;
  candidate.evidence = Evidence::differ;
  for (const LayoutTransform& transform : candidate.transforms) {
    const Evidence evidence = models.probe(first, transform);
    if (evidence != Evidence::differ) allowed.push_back(transform);
    candidate.evidence = std::max(candidate.evidence, evidence);
  }
  if (!allowed.empty()) candidate.transforms = std::move(allowed);
}

// If the values differ, tries every order of a fusion's parts, and then the source's other layers.
void check_values(const ModelPair& models, Candidate& candidate) {
  const Candidate original = candidate;
  filter_by_values(models, candidate);
  const auto side = candidate.sources.size() > 1 ? &Candidate::sources : &Candidate::targets;
  std::vector<size_t> order((candidate.*side).size());
  std::iota(order.begin(), order.end(), size_t{0});
  while (candidate.evidence == Evidence::differ && std::ranges::next_permutation(order).found) {
    Candidate other = original;
    for (size_t i = 0; i < order.size(); ++i) (other.*side)[i] = (original.*side)[order[i]];
    filter_by_values(models, other);
    if (other.evidence == Evidence::agree) candidate = std::move(other);
  }
  if (candidate.evidence == Evidence::differ && models.find_by_values(candidate, 0)) {
    candidate.evidence = Evidence::agree;
  }
}

// Empty if the names make it unlikely and the values do not confirm it.
std::optional<double> score_of(const Candidate& candidate) {
  const Family& source = *candidate.sources[0];
  const Family& target = *candidate.targets[0];
  const double names = candidate.name_similarity;
  double score = names - 0.3 * std::abs(source.position - target.position);
  if (candidate.has_same_name()) score += 1;
  if (candidate.evidence == Evidence::agree) return score + 4;
  if (candidate.transforms.empty()) return score;

  const LayoutTransform& simplest = candidate.transforms[0];
  const bool modules = modules_fit(candidate);
  const bool is_unusual = candidate.is_fusion() ||
                          merges_or_splits_axes(candidate.pairing(0, 0), simplest) || !modules ||
                          candidate.evidence == Evidence::differ;
  const bool roles_known = !source.role.empty() && !target.role.empty();
  if ((is_unusual && names < kRelatedNames) || (roles_known && source.role != target.role)) {
    return std::nullopt;
  }
  if (source.role != target.role) score -= 0.2;
  if (!modules) score -= 0.4;
  if (!simplest.axes.empty() || simplest.reshape) score -= 0.03;
  if (!candidate.has_same_depth()) score -= 1.5;
  return score;
}

// Empty if it does not belong to this round, or is not plausible.
std::optional<Candidate> scored(const ModelPair& models, Candidate candidate, size_t wildcards) {
  const size_t in_source = candidate.sources[0]->wildcards();
  const size_t in_target = candidate.targets[0]->wildcards();
  if (std::max(in_source, in_target) != wildcards ||
      std::min(in_source, in_target) < std::min<size_t>(wildcards, 1)) {
    return std::nullopt;
  }
  if (!candidate.has_same_depth() && in_source != in_target) return std::nullopt;
  candidate.transforms = possible_transforms(candidate.pairing(0, 0));
  if (!candidate.transforms.empty()) {
    check_values(models, candidate);
  } else if (wildcards > 0 || !candidate.has_same_name()) {
    return std::nullopt;
  }
  candidate.name_similarity =
      similarity(all_words(candidate.sources), all_words(candidate.targets));
  const std::optional<double> score = score_of(candidate);
  if (!score) return std::nullopt;
  candidate.score = *score;
  return candidate;
}

class SizeIndex {
 public:
  explicit SizeIndex(std::vector<Family>& families) {
    for (Family& family : families) by_size_[family.elements()].push_back(&family);
  }

  // The families that are as large as these parts together.
  std::span<Family* const> as_large_as(const FamilyList& parts) {
    int64_t elements = 0;
    for (const Family* part : parts) elements += part->elements();
    const std::span<Family* const> all = by_size_[elements];
    if (all.size() <= 2 * kNeighbours) return all;
    const auto middle = static_cast<size_t>(parts[0]->position * static_cast<double>(all.size()));
    const size_t start = std::clamp(middle, kNeighbours, all.size() - kNeighbours) - kNeighbours;
    return all.subspan(start, 2 * kNeighbours);
  }

 private:
  std::unordered_map<int64_t, FamilyList> by_size_;
};

}  // namespace

Pairing Candidate::pairing(size_t source_member, size_t target_member) const {
  Pairing result;
  for (const Family* family : sources) result.sources.push_back(family->members[source_member]);
  for (const Family* family : targets) result.targets.push_back(family->members[target_member]);
  return result;
}

Evidence ModelPair::probe(const Pairing& pairing, const LayoutTransform& transform) const {
  if (!fits(pairing, transform)) return Evidence::differ;
  return use_values ? probe_values(source, target, pairing, transform) : Evidence::inconclusive;
}

std::optional<size_t> ModelPair::find_by_values(const Candidate& candidate,
                                                size_t target_member) const {
  const size_t layers = candidate.sources[0]->members.size();
  for (size_t member = 0; use_values && member < std::min(layers, kMaxSearchedLayers); ++member) {
    for (const LayoutTransform& transform : candidate.transforms) {
      if (probe(candidate.pairing(member, target_member), transform) == Evidence::agree)
        return member;
    }
  }
  return std::nullopt;
}

std::vector<Candidate> find_candidates(const ModelPair& models, std::vector<Family>& sources,
                                       std::vector<Family>& targets, size_t wildcards) {
  std::vector<Candidate> found;
  const auto consider = [&](FamilyList from, FamilyList to) {
    auto candidate = scored(models, {std::move(from), std::move(to)}, wildcards);
    if (candidate) found.push_back(std::move(*candidate));
  };
  SizeIndex source_sizes(sources);
  SizeIndex target_sizes(targets);
  std::map<std::string, Family*> target_names;
  for (Family& target : targets) target_names[segments_regex(target.pattern)] = &target;

  for (Family& source : sources) {
    Family* same_name = target_names[segments_regex(source.pattern)];
    if (same_name != nullptr) consider({&source}, {same_name});
    for (Family* target : target_sizes.as_large_as({&source})) {
      if (target != same_name) consider({&source}, {target});
    }
  }
  for (const FamilyList& parts : sibling_sets(sources)) {
    for (Family* target : target_sizes.as_large_as(parts)) consider(parts, {target});
  }
  for (const FamilyList& parts : sibling_sets(targets)) {
    for (Family* source : source_sizes.as_large_as(parts)) consider({source}, parts);
  }
  return found;
}

}  // namespace regraft::suggest
