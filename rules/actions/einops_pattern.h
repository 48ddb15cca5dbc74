#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "engine/core/shape.h"

namespace regraft {

// An einops pattern, such as "(h d) i -> h i d".
struct EinopsPattern {
  enum class Use : uint8_t { rearrange, repeat, reduce };
  // For each axis of the tensor, the names of its factors. "..." stands for any number of axes.
  using Side = std::vector<std::vector<std::string>>;

  Side left;
  Side right;
  bool ellipsis_is_grouped = false;      // On the right, as in "b (...)".
  std::map<std::string, int64_t> sizes;  // The sizes of the factors that are known so far.
};

// Rejects the recipe if the pattern is not valid for this use.
EinopsPattern parse_einops(const std::string& text, EinopsPattern::Use use);

// Expands "..." and infers every size for one tensor. Rejects a shape that does not fit.
EinopsPattern fit_einops(EinopsPattern pattern, const Shape& shape,
                         const std::map<std::string, int64_t>& given);

std::vector<std::string> factors_of(const EinopsPattern::Side& side);

}  // namespace regraft
