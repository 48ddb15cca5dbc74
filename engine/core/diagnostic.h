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

// Each code, its exit code as an error, and whether it can be a warning, which `allow` may name.
#define REGRAFT_CODES(ROW)        \
  ROW(usage, 2, false)            \
  ROW(invalid_recipe, 2, false)   \
  ROW(bad_input, 2, false)        \
  ROW(outside_failure, 3, false)  \
  ROW(dead_rule, 1, false)        \
  ROW(collision, 1, false)        \
  ROW(bad_argument, 1, false)     \
  ROW(incomplete_group, 1, false) \
  ROW(already_set, 1, false)      \
  ROW(expectation, 1, true)       \
  ROW(missing, 1, true)           \
  ROW(unexpected, 1, true)        \
  ROW(shape, 1, false)            \
  ROW(dtype, 1, false)            \
  ROW(nothing_copied, 1, false)   \
  ROW(little_copied, 1, true)     \
  ROW(ambiguous_weights, 1, true) \
  ROW(source_mismatch, 1, true)   \
  ROW(stale_entry, 1, false)      \
  ROW(already_applied, 1, true)   \
  ROW(overflow, 1, false)         \
  ROW(not_equal, 1, false)        \
  ROW(ambiguous_state, 1, false)  \
  ROW(irreversible, 1, true)      \
  ROW(changed_recipe, 1, true)    \
  ROW(unknown_step, 1, true)      \
  ROW(ambiguous_start, 1, false)  \
  ROW(stale_plan, 1, false)       \
  ROW(diverges, 1, false)         \
  ROW(quantized, 1, true)         \
  ROW(requantized, 1, true)       \
  ROW(adapter, 1, true)           \
  ROW(split_number, 1, true)      \
  ROW(no_effect, 1, true)         \
  ROW(companion, 1, true)         \
  ROW(untied, 1, true)            \
  ROW(stale_config, 1, true)      \
  ROW(underflow, 1, true)         \
  ROW(absent, 1, true)            \
  ROW(maybe_stale, 1, true)       \
  ROW(assumed_version, 1, true)   \
  ROW(skipped_step, 1, true)      \
  ROW(assumed_order, 1, true)     \
  ROW(padded_state, 1, true)      \
  ROW(needs_values, 1, true)      \
  ROW(not_stored, 1, true)        \
  ROW(not_exercised, 1, true)     \
  ROW(unchecked, 1, true)

#define REGRAFT_CODE_NAME(name, ...) name,
enum class Code : uint8_t { REGRAFT_CODES(REGRAFT_CODE_NAME) };

struct Diagnostic {
  Severity severity = Severity::error;
  Code code{};
  std::string message;
  Span span{};  // No file: it concerns no place in one.
  std::optional<std::string> tensor{};
  std::string help{};
  std::vector<std::string> rules{};  // That the help proposes, each as a line of YAML.
};
using Diagnostics = std::vector<Diagnostic>;

std::string code_name(Code code);  // "dead-rule"
std::optional<Code> parse_code(std::string_view name);
std::vector<std::string> warning_names();

bool has_errors(const Diagnostics& diagnostics);
// The highest exit code of the errors, or 0.
int exit_code(const Diagnostics& diagnostics);

}  // namespace regraft
