#pragma once

#include <map>
#include <string>
#include <vector>

#include "rules/suggest/recipe_builder.h"

namespace regraft::suggest {

// Writes the split and concat rules. They run after the renames and change one segment of a name,
// so the renames must produce the target's name with a unique placeholder in that segment.
class FusionRules {
 public:
  explicit FusionRules(const std::vector<Pairing>& pairings);

  // The name that the renames must give to one of a pairing's sources.
  Name name_before_fusion(const Pairing& pairing, size_t source) const;
  void add_rules(RecipeBuilder& recipe) const;

 private:
  // Fusions with the same signature share a rule.
  struct Signature {
    std::vector<std::string> from;
    std::vector<std::string> into;
    bool at_start = false;
    bool at_end = false;
    int dim = 0;
    Shape sizes{};  // Set for a split into unequal parts.
    auto operator<=>(const Signature&) const = default;
  };
  struct Group {
    std::vector<std::string> segments;  // `from`, with suffixes to make them unique.
    std::vector<const Pairing*> pairings;
  };

  static Signature signature_of(const Pairing& pairing);

  std::map<Signature, Group> groups_;
};

}  // namespace regraft::suggest
