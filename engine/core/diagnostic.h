#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace regraft {

// A recipe or description, as UTF-8 with no BOM and with "\n" line ends.
struct TextFile {
  std::string path;  // As shown to the user.
  std::string text;
};

// A stretch of one line. Lines and columns count from 1, columns in bytes; line 0 is the whole
// file.
struct Span {
  std::shared_ptr<const TextFile> file;
  int line = 0;
  int column = 0;
  int length = 0;
};

enum class Severity : uint8_t { error, warning };

// Each has a row in diagnostic.cc, with its spelling and its exit code.
enum class Code : uint8_t {
  // Exit 2.
  usage,
  invalid_recipe,
  bad_input,
  // Exit 3.
  outside_failure,
  // Exit 1.
  dead_rule,
  collision,
  bad_argument,
  incomplete_group,
  already_set,
  expectation,
  missing,
  unexpected,
  shape,
  dtype,
  nothing_copied,
  little_copied,
  ambiguous_weights,
  source_mismatch,
  stale_entry,
  already_applied,
  overflow,
  not_equal,
  ambiguous_state,
  irreversible,
  changed_recipe,
  ambiguous_start,
  stale_plan,
  // Warnings, unless --strict.
  split_number,
  no_effect,
  companion,
  untied,
  stale_config,
  underflow,
  absent,
  assumed_order,
  padded_state,
  needs_values,  // A dry run took `target` values from a description.
  not_stored,    // The output's format cannot hold an entry.
  unchecked,
};

struct Diagnostic {
  Severity severity = Severity::error;
  Code code{};
  std::string message;
  Span span{};  // No file: it concerns no place in one.
  std::optional<std::string> tensor{};
  std::string help{};
};
using Diagnostics = std::vector<Diagnostic>;

std::string_view code_name(Code code);  // "dead-rule"
std::optional<Code> parse_code(std::string_view name);
std::vector<std::string> code_names();

bool has_errors(const Diagnostics& diagnostics);
// The highest exit code of the errors, or 0.
int exit_code(const Diagnostics& diagnostics);

}  // namespace regraft
