#pragma once

#include <map>
#include <string>
#include <vector>

#include "rules/suggest/draft.h"

namespace regraft::suggest {

// Splits and joins come after the renames, and change one segment of a name. So the renames give a
// fused tensor, or each part, the target's name with a segment of its own there.
class Fusions {
 public:
  explicit Fusions(const std::vector<Pairing>& pairings);

  // What the renames are to make of one of a pairing's sources.
  Name name_before(const Pairing& pairing, size_t source) const;
  void add_rules(Draft& draft) const;

 private:
  // What one rule does.
  struct Kind {
    std::vector<std::string> from;
    std::vector<std::string> into;
    bool at_start = false;
    bool at_end = false;
    int dim = 0;
    Shape sizes{};  // Of a split into unequal parts.
    auto operator<=>(const Kind&) const = default;
  };
  struct Group {
    std::vector<std::string> segments;  // `from`, changed where other names have it too.
    std::vector<const Pairing*> pairings;
  };

  static Kind kind_of_fusion(const Pairing& pairing);

  std::map<Kind, Group> groups_;
};

}  // namespace regraft::suggest
