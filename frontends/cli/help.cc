#include "frontends/cli/help.h"

#include <fmt/format.h>

#include "engine/core/text.h"
#include "frontends/driver/migration.h"

namespace regraft::cli {
namespace {

constexpr size_t kTermColumns = 26;
constexpr size_t kHelpColumns = 100;

// A term, and its meaning wrapped beside it.
std::string definition(std::string_view term, std::string_view meaning) {
  std::string text;
  std::string line = fmt::format("  {}", term);
  bool full = line.size() >= kTermColumns;
  for (const std::string& word : split(meaning, ' ')) {
    if (full || line.size() + word.size() >= kHelpColumns) {
      text += line + '\n';
      line.clear();
      full = false;
    }
    line = fmt::format("{:{}} {}", line, kTermColumns, word);
  }
  return text + line + '\n';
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
    text += definition(name, description.substr(0, description.find('\n')));
  }
  return text +
         "\nExit codes: 0 sound; 1 the recipe does not fit the data; 2 bad usage or input; "
         "3 an outside failure.\n";
}

}  // namespace regraft::cli
