#pragma once

#include <set>
#include <string>
#include <string_view>

namespace regraft::suggest {

// What a name says, in one spelling: `SelfAttention.query` and `attn.wq` both give {attn, q}.
using Words = std::set<std::string>;

Words words_of(std::string_view name);
// From 0 to 1. Words that tell roles apart count most, and those that any layer may have least.
double similarity(const Words& a, const Words& b);

// "weight" for `kernel` and `gamma`, and so on. Empty for a last segment that is no such word.
std::string_view leaf_role(std::string_view leaf);
// Sorts the parts of a fused tensor as is customary: q, k, v and gate, up.
int fusion_order(const Words& words);

}  // namespace regraft::suggest
