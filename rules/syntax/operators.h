#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "rules/syntax/operand.h"

namespace regraft {

// Python's operators, on plain data.
Operand calculate(std::string_view symbol, const Operand& left, const Operand& right);
// "not" stands for `not in`.
bool compare(std::string_view symbol, const Operand& left, const Operand& right);

std::optional<Operand> find_item(const Operand& container, const Operand& key);
// A list as the key picks those items. `name` is what the expression calls the container.
Operand item_of(const Operand& container, const Operand& key, std::string_view name);
// An item of a list of indices, in which digits count as a number.
Operand listed_index(const Json& item);
// `bounds` is [start, stop, step], with null for those left out.
Operand slice_of(const Operand& sequence, const Json& bounds);
// The items of a list, the characters of a string or the keys of a dict.
Json items_of(const Operand& container);

struct SliceRange {
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};
// As Python's slice.indices(), which clamps.
SliceRange resolve_slice(const Json& bounds, int64_t length);

}  // namespace regraft
