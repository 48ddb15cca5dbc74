#pragma once

#include <map>
#include <string>
#include <vector>

#include "rules/suggest/recipe_builder.h"

namespace regraft::suggest {

// Splits and joins come after the renames, and change one segment of a name. So the renames give a
// fused tensor, or each part, the target's name with a segment of its own there.
class FusionRules {
 public:
  explicit FusionRules(const std::vector<Pairing>& pairings);

  // What the renames are to make of one of a pairing's sources.
  Name name_before_fusion(const Pairing& pairing, size_t source) const;
  void add_rules(RecipeBuilder& recipe) const;

 private:
  // What one rule does.
  struct Signature {
    std::vector<std::string> from;
    std::vector<std::string> into;
    bool at_start = false;
    bool at_end = false;
    int dim = 0;
    Shape sizes{};  // Of a split into unequal parts.
    auto operator<=>(const Signature&) const = default;
  };
  struct Group {
    std::vector<std::string> segments;  // `from`, changed where other names have it too.
    std::vector<const Pairing*> pairings;
  };

  static Signature signature_of(const Pairing& pairing);

  std::map<Signature, Group> groups_;
};

}  // namespace regraft::suggest
