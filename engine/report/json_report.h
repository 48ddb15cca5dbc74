#pragma once

#include <ostream>
#include <string>

#include "engine/report/report.h"

namespace regraft {

// Writes `"key": [...]` with one item per line, so that a large report is never held in memory.
template <class Items, class ToJson>
void write_json_list(std::ostream& out, std::string_view key, const Items& items, ToJson to_json) {
  out << " \"" << key << "\": [";
  const char* separator = "\n  ";
  for (const auto& item : items) {
    out << separator << to_json(item);
    separator = ",\n  ";
  }
  out << "],\n";
}

// Writes the keys that every report has. The caller adds at least one more, and the closing brace.
void begin_json_report(std::ostream& out, const Report& report, bool ok, bool with_steps);

}  // namespace regraft
