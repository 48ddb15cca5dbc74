#pragma once

#include <string>
#include <vector>

#include "engine/report/report.h"

namespace regraft {

// One line of the diff. All its text is printable.
struct ChangeLine {
  char marker = '=';  // One of "~>+-=".
  std::string left;
  std::string right;  // Empty if the name is unchanged, or if the line has one side.
  std::string shapes;
  std::string actions;
  std::string locations;  // ":13", "common.yaml:4"
  // If positive, the line only says that this many tensors did not fit.
  int64_t omitted = 0;
};

// Folds just enough to fit about `max_lines`. Every rule that changed something gets a line.
std::vector<ChangeLine> folded_changes(const Report& report, size_t max_lines);

ChangeLine change_of(const Report& report, const DroppedRow& dropped);

// ":13" within the report's own recipe, else with the file's name. Empty if it has no line.
std::string location_text(const Report& report, const Span& span);

}  // namespace regraft
