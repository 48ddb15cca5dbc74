#pragma once

#include <set>
#include <string>
#include <string_view>

namespace regraft::suggest {

// A name's words, with synonyms unified: `SelfAttention.query` and `attn.wq` both give {attn, q}.
using Words = std::set<std::string>;

Words words_of(std::string_view name);
// From 0 to 1. Words that identify a role count most, and generic words such as `layer` least.
double similarity(const Words& a, const Words& b);

// Returns "weight" for `kernel` or `gamma`, and so on. Empty for an unknown last segment.
std::string_view leaf_role(std::string_view leaf);
// A sort key for the usual order of a fused tensor's parts: q, k, v and gate, up.
int fusion_order(const Words& words);

}  // namespace regraft::suggest
