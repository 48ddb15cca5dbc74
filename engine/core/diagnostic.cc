#include "engine/core/diagnostic.h"

#include <algorithm>
#include <array>

namespace regraft {
namespace {

struct CodeRow {
  Code code;
  std::string_view name;
  int exit_code = 1;
};

constexpr auto kCodes = std::to_array<CodeRow>({
    {Code::usage, "usage", 2},
    {Code::invalid_recipe, "invalid-recipe", 2},
    {Code::bad_input, "bad-input", 2},
    {Code::outside_failure, "outside-failure", 3},
    {Code::dead_rule, "dead-rule"},
    {Code::collision, "collision"},
    {Code::bad_argument, "bad-argument"},
    {Code::incomplete_group, "incomplete-group"},
    {Code::already_set, "already-set"},
    {Code::expectation, "expectation"},
    {Code::missing, "missing"},
    {Code::unexpected, "unexpected"},
    {Code::shape, "shape"},
    {Code::dtype, "dtype"},
    {Code::nothing_copied, "nothing-copied"},
    {Code::little_copied, "little-copied"},
    {Code::ambiguous_weights, "ambiguous-weights"},
    {Code::source_mismatch, "source-mismatch"},
    {Code::stale_entry, "stale-entry"},
    {Code::already_applied, "already-applied"},
    {Code::overflow, "overflow"},
    {Code::not_equal, "not-equal"},
    {Code::ambiguous_state, "ambiguous-state"},
    {Code::irreversible, "irreversible"},
    {Code::changed_recipe, "changed-recipe"},
    {Code::ambiguous_start, "ambiguous-start"},
    {Code::stale_plan, "stale-plan"},
    {Code::split_number, "split-number"},
    {Code::no_effect, "no-effect"},
    {Code::companion, "companion"},
    {Code::untied, "untied"},
    {Code::stale_config, "stale-config"},
    {Code::underflow, "underflow"},
    {Code::absent, "absent"},
    {Code::assumed_order, "assumed-order"},
    {Code::padded_state, "padded-state"},
    {Code::needs_values, "needs-values"},
    {Code::not_stored, "not-stored"},
    {Code::unchecked, "unchecked"},
});
static_assert(kCodes.size() == static_cast<size_t>(Code::unchecked) + 1, "a code has no row");

const CodeRow& code_row(Code code) { return *std::ranges::find(kCodes, code, &CodeRow::code); }

}  // namespace

std::string_view code_name(Code code) { return code_row(code).name; }

std::optional<Code> parse_code(std::string_view name) {
  std::string spelling(name);
  std::ranges::replace(spelling, '_', '-');
  for (const CodeRow& row : kCodes) {
    if (row.name == spelling) return row.code;
  }
  return std::nullopt;
}

std::vector<std::string> code_names() {
  std::vector<std::string> names;
  names.reserve(kCodes.size());
  for (const CodeRow& row : kCodes) names.emplace_back(row.name);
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
