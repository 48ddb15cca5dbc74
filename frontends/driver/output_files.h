#pragma once

#include <deque>
#include <optional>

#include "engine/checkpoint/layout.h"
#include "engine/execute/execute.h"
#include "rules/history/history.h"

namespace regraft {

// A plan's output, laid out in files. It borrows the plan.
struct OutputFiles {
  OutputLayout layout;
  std::deque<Checkpoint> rewritten_files;  // Which the layout borrows.
};

// With no output, only sizes and what the format cannot hold are of use. `sources`, if given,
// let unchanged tensors keep their offsets within a block.
void lay_out_files(const CompiledPlan& compiled, Sources sources, bool is_in_place,
                   OutputFiles& output_files);

// The files that stay in the output's folder, and that a loader could take with the new weights or
// in their place.
std::vector<std::string> old_files_left(const CompiledPlan& compiled, const OutputLayout& layout,
                                        bool is_in_place);

}  // namespace regraft
