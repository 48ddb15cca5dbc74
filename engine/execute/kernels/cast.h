#pragma once

#include <cstddef>
#include <optional>

#include "engine/core/dtype.h"

namespace regraft {

struct CastLosses {
  std::optional<double> out_of_range;  // The first such value. It was written clamped.
  int64_t nonzero_count = 0;           // Counted only where a value could be lost.
  int64_t zeroed_count = 0;
};

// Rounds as PyTorch does, and writes every NaN with the same bits. Neither dtype may be packed.
CastLosses cast_values(DType from, const std::byte* values, DType to, std::byte* out, int64_t count,
                       bool saturate);

}  // namespace regraft
