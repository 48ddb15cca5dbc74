#pragma once

#include <vector>

#include "rules/suggest/families.h"
#include "rules/suggest/pairing.h"

namespace regraft::suggest {

// An unusual pairing is accepted only if the names are at least this similar.
inline constexpr double kRelatedNames = 0.3;

// Source and target families whose shapes are compatible.
struct Candidate {
  std::vector<Family*> sources;
  std::vector<Family*> targets;
  // Empty if the names are equal but the shapes do not fit.
  std::vector<LayoutTransform> transforms{};
  Evidence evidence = Evidence::inconclusive;  // From the first layer's values.
  double name_similarity = 0;
  double score = 0;

  bool is_fusion() const { return sources.size() + targets.size() > 2; }
  bool has_same_name() const { return !is_fusion() && sources[0]->pattern == targets[0]->pattern; }
  bool has_same_depth() const { return sources[0]->members.size() == targets[0]->members.size(); }
  Pairing pairing(size_t source_member, size_t target_member) const;
};

struct ModelPair {
  Model& source;
  Model& target;
  bool use_values = false;
  bool values_may_differ = true;

  Evidence probe(const Pairing& pairing, const LayoutTransform& transform) const;
  // Finds the source layer that has the same values as this target layer.
  std::optional<size_t> find_by_values(const Candidate& candidate, size_t target_member) const;
};

// Returns the candidates in which the side with more wildcards has exactly `wildcards`.
std::vector<Candidate> find_candidates(const ModelPair& models, std::vector<Family>& sources,
                                       std::vector<Family>& targets, size_t wildcards);

}  // namespace regraft::suggest
