#include "rules/apply/select.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/weights.h"

namespace regraft {
namespace {

// Earlier rules scatter the names in memory. Prefetching them saves a quarter of a large scan.
constexpr ptrdiff_t kPrefetchDistance = 8;

const Pattern* first_match(const std::vector<Pattern>& patterns, std::string_view name) {
  const auto found = std::ranges::find_if(
      patterns, [&](const Pattern& pattern) { return pattern.occurs_in(name); });
  return found == patterns.end() ? nullptr : &*found;
}

// Guesses the literal text that a pattern was meant to match: '\.qvk\.' gives ".qvk.".
std::string guess_literal_text(const std::string& pattern) {
  std::string text;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern.compare(i, 4, "(?P<") == 0) {
      i = pattern.find('>', i);
    } else if (pattern[i] == '\\' && i + 1 < pattern.size()) {
      text += pattern[++i] == 'd' ? '0' : pattern[i];
    } else if (std::string_view("^$()[]|*+?").find(pattern[i]) == std::string_view::npos) {
      text += pattern[i];
    }
  }
  return text;
}

// The smallest edit distance between `text` and any substring of `name`.
size_t substring_edit_distance(std::string_view text, std::string_view name) {
  std::vector<size_t> row(name.size() + 1, 0);
  for (size_t i = 0; i < text.size(); ++i) {
    size_t diagonal = std::exchange(row[0], i + 1);
    for (size_t j = 0; j < name.size(); ++j) {
      const size_t replaced = diagonal + (text[i] == name[j] ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replaced, row[j + 1] + 1, row[j] + 1}));
    }
  }
  return std::ranges::min(row);
}

std::string dead_pattern_help(const Pattern& pattern, const std::vector<std::string>& names,
                              bool is_of_target) {
  constexpr int64_t kMaxSteps = 20'000'000;
  const std::string text = guess_literal_text(pattern.text());
  const std::string* best = nullptr;
  size_t fewest = SIZE_MAX;
  int64_t steps = 0;
  for (const std::string& name : names) {
    if (pattern.occurs_in(name)) {
      return fmt::format("it matches {}, but `except`, `where` or an earlier pattern takes that",
                         name);
    }
    steps += std::ssize(text) * std::ssize(name);
    if (steps > kMaxSteps) continue;
    const size_t edits = substring_edit_distance(text, name);
    if (edits < fewest) std::tie(best, fewest) = std::pair(&name, edits);
  }
  if (!best) return "there is no tensor at this point";
  return fmt::format("the nearest name {} is {}", is_of_target ? "in the target" : "at this point",
                     *best);
}

}  // namespace

Selector::Selector(const Rule& rule, const Scope& scope)
    : rule_(rule),
      match_(Args(rule.keys, scope).patterns("match")),
      except_(Args(rule.keys, scope).patterns("except")),
      has_condition_(rule.keys.has("where")) {}

bool Selector::admits(std::string_view name) const {
  return (match_.empty() || first_match(match_, name)) && !first_match(except_, name);
}

void Selector::add_if_matched(RuleRun& run, const Tensor& tensor, std::string_view name,
                              WorkingSet::Iterator place) {
  const Pattern* pattern = first_match(match_, name);
  if ((!pattern && !match_.empty()) || first_match(except_, name)) return;
  run.items.push_back({tensor, &run.selection.add(name, pattern), place});
}

void Selector::select(RuleRun& run, Action::Selects selects, int visibility,
                      const std::function<bool(std::string_view)>& sees) {
  using Selects = Action::Selects;
  WorkingSet& tensors = run.selection.workspace().tensors;
  const Target* target = run.selection.workspace().target;
  if (selects == Selects::tensors_or_one && !limits_names()) {
    add_if_matched(run, {}, "", tensors.end());
    return;
  }
  const bool takes_extras = selects == Selects::names || selects == Selects::both ||
                            (selects == Selects::target && target);
  auto ahead = std::ranges::next(tensors.begin(), kPrefetchDistance, tensors.end());
  for (auto place = tensors.begin(); place != tensors.end(); ++place) {
    if (ahead != tensors.end()) __builtin_prefetch(ahead++->name.data());
    if (place->visibility < visibility || (place->extra && !takes_extras)) continue;
    if (selects == Selects::target && target && !target->find(place->name)) continue;
    add_if_matched(run, *place, place->name, place);
  }
  if (target && (selects == Selects::target || selects == Selects::both)) {
    for (const TargetTensor& wanted : target->tensors) {
      if ((!wanted.value && !is_extra_state(wanted.name)) ||
          tensors.find(wanted.name) != tensors.end() || !sees(wanted.name))
        continue;
      add_if_matched(run, {.name = wanted.name, .buffer = wanted.buffer}, wanted.name,
                     tensors.end());
    }
  }
  if (has_condition_) apply_condition(run);
}

void Selector::apply_condition(RuleRun& run) const {
  Diagnostics& diagnostics = run.selection.workspace().diagnostics;
  std::erase_if(run.items, [&](const Item& item) {
    const TensorScope scope(run.scope, run.selection, item);
    try {
      return !Args(rule_.keys, scope).holds("where");
    } catch (const RecipeError& error) {
      if (error.diagnostic.code == Code::invalid_recipe) throw;
      // A value that is not a tensor has no shape to test, so it is skipped without an error.
      if (item.tensor.extra || item.tensor.failed) return true;
      Diagnostic& mistake = diagnostics.emplace_back(error.diagnostic);
      mistake.tensor = item.tensor.name;
      mistake.message = item.tensor.name + ": " + mistake.message;
      if (!mistake.span.file) mistake.span = rule_.keys.span("where");
      return true;
    }
  });
  run.selection.narrow_to(run.items);
}

void Selector::report_dead(RuleRun& run, Action::Selects selects) const {
  Workspace& workspace = run.selection.workspace();
  const auto report = [&](const char* what, const Span& span, std::string help) {
    workspace.diagnostics.push_back({.code = Code::dead_rule,
                                     .message = fmt::format("this {} selects no tensor", what),
                                     .span = span,
                                     .help = std::move(help)});
  };
  if (match_.empty() && run.items.empty()) {
    report("rule", has_condition_ ? rule_.keys.span("where") : rule_.span,
           "if it need not always apply, add `optional: true`");
  }
  for (const Pattern& pattern : match_) {
    const auto is_from_pattern = [&](const Item& item) {
      return item.found->pattern() == &pattern;
    };
    if (std::ranges::any_of(run.items, is_from_pattern)) continue;
    const bool is_of_target = selects == Action::Selects::target && workspace.target;
    report(match_.size() > 1 ? "pattern" : "rule", pattern.span(),
           dead_pattern_help(pattern,
                             is_of_target ? workspace.target->names() : workspace.tensors.names(),
                             is_of_target));
  }
}

}  // namespace regraft
