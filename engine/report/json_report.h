#pragma once

#include <ostream>
#include <string>

#include "engine/report/report.h"

namespace regraft {

// Writes `"key": [...]` with an item a line, so that no large report is ever held whole.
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

// Opens a report and writes the keys that all have. The caller adds one more, and the brace.
void begin_json_report(std::ostream& out, const Report& report, bool ok, bool with_steps);

}  // namespace regraft
