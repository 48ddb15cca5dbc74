#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rules/suggest/model.h"
#include "rules/suggest/words.h"

namespace regraft::suggest {

// The tensors that play the same role in every layer, such as `blocks.*.attn.q.weight`.
struct Family {
  Name pattern;                        // Has a wildcard for each number that tells members apart.
  std::vector<TensorRecord*> members;  // In the order of those numbers.
  std::vector<std::vector<int64_t>> indices;  // Each member's numbers.
  Words words{};
  Words suffix_words{};   // The words after the last wildcard.
  std::string_view role;  // From the last segment: "weight", "bias" and so on.
  std::string prefix;     // The pattern up to its first wildcard.
  std::string module;     // The pattern without its last segment.
  double position = 0;    // From 0 to 1, among the families of the same size and role.
  bool is_available = true;

  size_t wildcards() const { return indices[0].size(); }
  int64_t elements() const { return element_count(members[0]->shape); }
};

// Groups the available tensors. Up to `max_wildcards` of their varying numbers become wildcards.
std::vector<Family> families_of(Model& model, size_t max_wildcards);

// Every set of two or three families that could be the parts of a fused tensor, in their usual
// order. Their patterns differ in one segment.
std::vector<std::vector<Family*>> sibling_sets(std::vector<Family>& families);

}  // namespace regraft::suggest
