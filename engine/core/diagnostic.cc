#include "engine/core/diagnostic.h"

#include <algorithm>
#include <array>

namespace regraft {
namespace {

struct CodeRow {
  Code code;
  std::string_view name;
  int exit_code;
  bool can_warn;
};

#define REGRAFT_CODE_ROW(name, ...) CodeRow{Code::name, #name, __VA_ARGS__},
constexpr std::array kCodes = {REGRAFT_CODES(REGRAFT_CODE_ROW)};

const CodeRow& code_row(Code code) { return kCodes[static_cast<size_t>(code)]; }

}  // namespace

std::string code_name(Code code) {
  std::string name(code_row(code).name);
  std::ranges::replace(name, '_', '-');
  return name;
}

std::optional<Code> parse_code(std::string_view name) {
  std::string spelling(name);
  std::ranges::replace(spelling, '-', '_');
  const auto* row = std::ranges::find(kCodes, spelling, &CodeRow::name);
  return row == kCodes.end() ? std::nullopt : std::optional(row->code);
}

std::vector<std::string> warning_names() {
  std::vector<std::string> names;
  for (const CodeRow& row : kCodes) {
    if (row.can_warn) names.push_back(code_name(row.code));
  }
  return names;
}

bool has_errors(const Diagnostics& diagnostics) {
  return std::ranges::find(diagnostics, Severity::error, &Diagnostic::severity) !=
         diagnostics.end();
}

int exit_code(const Diagnostics& diagnostics) {
  int highest = 0;
  for (const Diagnostic& diagnostic : diagnostics) {
    if (diagnostic.severity != Severity::error) continue;
    highest = std::max(highest, code_row(diagnostic.code).exit_code);
  }
  return highest;
}

}  // namespace regraft
