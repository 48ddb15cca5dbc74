#include "rules/syntax/known_names.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

using NameList = std::vector<std::string>;

NameList fact_names() { return {"config", "entries", "inputs"}; }
NameList tensor_names() { return {"name", "shape", "ndim", "dtype", "target", "in_target"}; }

bool is_listed(const NameList& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

Diagnostic unknown_name(const std::string& name, NameList known) {
  Diagnostic error{.code = Code::invalid_recipe};
  if (name.starts_with('$')) {
    error.message = fmt::format("there is no group {0} for \\{0} or ${0}", name.substr(1));
    error.help = "put parentheses in the pattern around the text to capture";
    return error;
  }
  const bool is_elsewhere =
      is_listed(fact_names(), name) || is_listed(tensor_names(), name) || name == "shapes";
  std::erase_if(known, [](const std::string& each) { return each.starts_with('$'); });
  error.message = is_elsewhere ? name + " has no value here" : "unknown name " + name;
  error.help = known.empty() ? "declare it under params" : spelling_help(name, known);
  if (is_listed(tensor_names(), name)) error.help = "ask about a tensor in a rule's `where`";
  return error;
}

}  // namespace

KnownNames KnownNames::plus(const std::vector<std::string>& more) const {
  KnownNames wider = *this;
  wider.names_.insert(wider.names_.end(), more.begin(), more.end());
  return wider;
}

KnownNames KnownNames::with_source_variables() const { return plus(fact_names()); }

KnownNames KnownNames::plus_tensor(const Argument* match) const {
  KnownNames wider = plus(tensor_names()).plus({"$0"});
  if (!match) return wider;
  std::optional<NameList> shared;
  for (const PatternText& pattern : match->patterns) {
    const std::optional<NameList>& groups = pattern.groups();
    if (!groups) continue;
    if (!shared) shared = groups;
    std::erase_if(*shared, [&](const std::string& group) { return !is_listed(*groups, group); });
  }
  wider.has_unknown_groups_ = !shared;
  return wider.plus(shared.value_or(NameList()));
}

void KnownNames::check(const std::vector<std::string>& used, const Span& span,
                       Diagnostics& diagnostics) const {
  const auto unknown =
      std::ranges::find_if(used, [&](const std::string& name) { return !is_listed(names_, name); });
  if (has_unknown_groups_ || unknown == used.end()) return;
  diagnostics.push_back(unknown_name(*unknown, names_));
  diagnostics.back().span = span;
}

void KnownNames::check(const Argument& argument, Diagnostics& diagnostics) const {
  check(argument.names_used(), argument.span, diagnostics);
}

void KnownNames::check(const Arguments& arguments, Diagnostics& diagnostics) const {
  for (const Argument& argument : arguments.all()) check(argument, diagnostics);
}

void check_not_reserved(const std::string& name, std::string_view what) {
  if (!is_identifier(name)) {
    reject(fmt::format("{} cannot be the name of a {}", name, what),
           "use letters, digits and _, and start with a letter");
  }
  const NameList words = {"shapes", "ordinal", "count", "true", "false", "True", "False", "null",
                          "None",   "and",     "or",    "not",  "in",    "if",   "else"};
  if (is_listed(fact_names(), name) || is_listed(tensor_names(), name) || is_listed(words, name)) {
    reject(
        fmt::format("a {} cannot be called {}, which means something in expressions", what, name),
        "choose another name");
  }
}

}  // namespace regraft
