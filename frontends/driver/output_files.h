#pragma once

#include <deque>
#include <optional>

#include "engine/checkpoint/layout.h"
#include "rules/history/history.h"

namespace regraft {

// A plan's output, laid out in files. It borrows the plan.
struct OutputFiles {
  OutputLayout layout;
  std::deque<Checkpoint> torch_files;  // Which the layout borrows.
};

// With no output, only sizes and what the format cannot hold are of use.
void lay_out_files(const CompiledPlan& compiled, const std::optional<Location>& output,
                   OutputFiles& output_files);

}  // namespace regraft
