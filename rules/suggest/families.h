#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rules/suggest/model.h"
#include "rules/suggest/words.h"

namespace regraft::suggest {

// The items that play one role in every layer: `blocks.*.attn.q.weight`.
struct Family {
  Name pattern;  // With kAnyNumber for each number that tells its members apart.
  std::vector<TensorRecord*> members;         // In the order of those numbers.
  std::vector<std::vector<int64_t>> indices;  // Each member's numbers.
  Words words{};
  Words suffix_words{};   // Those that follow its last open number.
  std::string_view role;  // Of its last segment.
  std::string prefix;     // The pattern up to its first open number.
  std::string module;     // The pattern without its last segment.
  double position = 0;    // From 0 to 1, in the model's order, among those of its size and role.
  bool is_available = true;

  size_t wildcards() const { return indices[0].size(); }
  int64_t elements() const { return element_count(members[0]->shape); }
};

// Groups the free items, leaving open the first `max_wildcards` of their varying numbers.
std::vector<Family> families_of(Model& model, size_t max_wildcards);

// Each two or three families that could be the parts of a fused one, in their customary order.
// Their patterns differ in one segment.
std::vector<std::vector<Family*>> sibling_sets(std::vector<Family>& families);

}  // namespace regraft::suggest
