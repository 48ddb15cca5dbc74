#pragma once

#include <vector>

#include "rules/suggest/families.h"
#include "rules/suggest/pairing.h"

namespace regraft::suggest {

// The least similarity of names that lets an otherwise odd pairing pass.
inline constexpr double kRelatedNames = 0.3;

// Families whose shapes would let one side become the other.
struct Candidate {
  std::vector<Family*> sources;
  std::vector<Family*> targets;
  std::vector<LayoutTransform> transforms{};  // Empty for one name with two shapes that do not fit.
  Evidence evidence = Evidence::inconclusive;  // Of the first layer's values.
  double name_similarity = 0;
  double score = 0;

  bool is_fusion() const { return sources.size() + targets.size() > 2; }
  bool has_same_name() const { return !is_fusion() && sources[0]->pattern == targets[0]->pattern; }
  bool has_same_depth() const { return sources[0]->members.size() == targets[0]->members.size(); }
  Pairing pairing(size_t source_member, size_t target_member) const;
};

// Reads values only if `use_values`.
struct ModelPair {
  Model& source;
  Model& target;
  bool use_values = false;
  bool values_may_differ = true;

  Evidence probe(const Pairing& pairing, const LayoutTransform& transform) const;
  // The member of the candidate's sources whose values a member of its targets has.
  std::optional<size_t> find_by_values(const Candidate& candidate, size_t target_member) const;
};

// Those in which a family has `wildcards` open numbers.
std::vector<Candidate> find_candidates(const ModelPair& models, std::vector<Family>& sources,
                                       std::vector<Family>& targets, size_t wildcards);

}  // namespace regraft::suggest
