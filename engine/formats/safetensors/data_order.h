#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace regraft {

struct DataItem {
  int64_t size_bytes = 0;
  int64_t element_bytes = 1;
  // Where in a block it should start, in order to share the blocks of its source.
  std::optional<int64_t> wanted_phase_bytes{};
};

struct DataOrder {
  std::vector<size_t> items;
  std::optional<int64_t> phase_bytes{};  // Where in a block the first should start, if it matters.
};

// Orders a file's tensors, between which the format allows no gaps. Each is aligned for its dtype,
// and as many bytes as can be are where they are wanted.
DataOrder order_data(std::span<const DataItem> items);

}  // namespace regraft
