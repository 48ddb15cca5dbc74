
#include <fmt/format.h>

#include "frontends/cli/command.h"
#include "frontends/driver/migration.h"

namespace regraft::cli {
namespace {

constexpr size_t kTermColumns = 24;

// A term with its meaning beside it, or below it if the term is too long.
std::string definition(std::string_view term, std::string_view meaning) {
  if (term.size() < kTermColumns) return fmt::format("  {:{}} {}\n", term, kTermColumns, meaning);
  return fmt::format("  {}\n", term) + definition("", meaning);
}

std::string option_definition(const Option& option) {
  std::string term = option.letter == 0 ? "    " : fmt::format("-{}, ", option.letter);
  term += fmt::format("--{}", option.name);
  if (!option.value.empty()) term += fmt::format(" {}", option.value);
  return definition(term, option.help);
}

}  // namespace

std::string help_text(const Command& command) {
  std::string text = fmt::format("{}\n\nUsage: {}\n{}\nOptions:\n", command.summary, command.usage,
                                 command.details);
  for (const Option& option : command.options) text += option_definition(option);
  if (!command.name.empty()) return text;

  text += "\nOther commands, each with its own --help:\n";
  for (const Command& other : commands()) {
    if (!other.name.empty()) text += definition(other.name, other.summary);
  }
  text += "\nLibrary sets, to give as RECIPE or to `use` in one:\n";
  for (const auto& [name, description] : library_sets()) {
    text += fmt::format("  {}\n      {}\n", name, description.substr(0, description.find('\n')));
  }
  return text +
         "\nExit codes: 0 sound; 1 the recipe does not fit the data; 2 bad usage or input; "
         "3 an outside failure.\n";
}

}  // namespace regraft::cli
