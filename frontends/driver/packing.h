#pragma once

#include <deque>
#include <optional>

#include "engine/checkpoint/layout.h"
#include "rules/history/program.h"

namespace regraft {

// A plan's output, laid out in files. It borrows the plan.
struct Packing {
  Layout layout;
  std::deque<Checkpoint> companions;  // Which the layout borrows.
};

// With no output, only sizes and what the format cannot hold are of use.
void pack(const Compiled& compiled, const std::optional<Path>& output, Packing& packing);

}  // namespace regraft
