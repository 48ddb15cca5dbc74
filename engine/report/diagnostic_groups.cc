#include "engine/report/diagnostic_groups.h"

#include <fmt/format.h>

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "engine/core/text.h"
#include "engine/report/fold.h"

namespace regraft {
namespace {

constexpr size_t kMaxUnfolded = 3;
constexpr size_t kMaxGroupsPerCode = 12;
constexpr size_t kMaxNamePatterns = 8;

// Similar diagnostics share this key. It ignores the tensor's name, and numbers outside shapes.
std::string similarity_key(const Diagnostic& diagnostic) {
  std::string message = diagnostic.message;
  if (diagnostic.tensor) {
    const size_t name = message.find(*diagnostic.tensor);
    if (name != std::string::npos) message.erase(name, diagnostic.tensor->size());
    bool in_shape = false;
    std::string kept;
    for (const char c : message) {
      if (c == '[' || c == ']') in_shape = c == '[';
      if (in_shape || !is_digit(c)) kept += c;
    }
    message = std::move(kept);
  }
  const Span& span = diagnostic.span;
  return fmt::format("{} {} {}:{}:{} {}", static_cast<int>(diagnostic.severity),
                     code_name(diagnostic.code), span.file ? span.file->path : "", span.line,
                     span.column, message);
}

struct SimilarDiagnostics {
  std::vector<const Diagnostic*> members;
  bool is_overflow = false;  // It collects all that exceed a code's limit, similar or not.
};

std::string others_text(const SimilarDiagnostics& similar) {
  std::vector<std::string> names;
  std::unordered_set<std::string_view> seen;
  for (const Diagnostic* member : std::span(similar.members).subspan(1)) {
    if (member->tensor && seen.insert(*member->tensor).second) names.push_back(*member->tensor);
  }
  const size_t count = similar.members.size() - 1;
  const std::string text = similar.is_overflow
                               ? fmt::format("{} more of this kind, which -v lists", count)
                               : fmt::format("likewise for {} more", count);
  return names.empty() ? text : text + ": " + folded_names(names, kMaxNamePatterns);
}

}  // namespace

std::vector<DiagnosticGroup> group_diagnostics(std::span<const Diagnostic> diagnostics) {
  std::vector<SimilarDiagnostics> similar_sets;
  std::unordered_map<std::string, size_t> by_key;
  std::map<std::pair<Severity, Code>, std::vector<size_t>> by_code;
  for (const Diagnostic& diagnostic : diagnostics) {
    const auto [entry, is_new] =
        by_key.try_emplace(similarity_key(diagnostic), similar_sets.size());
    if (is_new) {
      std::vector<size_t>& of_code = by_code[{diagnostic.severity, diagnostic.code}];
      if (of_code.size() <= kMaxGroupsPerCode) {
        of_code.push_back(similar_sets.size());
        similar_sets.push_back({.is_overflow = of_code.size() > kMaxGroupsPerCode});
      }
      entry->second = of_code.back();
    }
    similar_sets[entry->second].members.push_back(&diagnostic);
  }

  const bool few = diagnostics.size() <= kMaxGroupsPerCode;
  std::vector<DiagnosticGroup> groups;
  for (const SimilarDiagnostics& similar : similar_sets) {
    if (similar.members.size() > (few ? kMaxUnfolded : 1)) {
      groups.push_back({similar.members[0], others_text(similar)});
    } else {
      for (const Diagnostic* member : similar.members) groups.push_back({member});
    }
  }
  return groups;
}

}  // namespace regraft
