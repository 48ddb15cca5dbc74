#pragma once

#include <span>

#include "engine/plan/expr.h"

namespace regraft {

// These take a multiple of eight fields, and may overwrite their input.
void unpack_fields(op::Repack::Fields layout, uint8_t* packed, uint8_t* fields, int64_t count);
void pack_fields(op::Repack::Fields layout, uint8_t* fields, uint8_t* packed, int64_t count);
// A field past the end of the table gives 0.
void look_up_fields(op::Repack::Fields layout, std::span<const float> table, uint8_t* packed,
                    std::span<float> values);

// Of entries that are equally near, the first.
void find_nearest(std::span<const float> table, std::span<const float> values, uint8_t* indices);

}  // namespace regraft
