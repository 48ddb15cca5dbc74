#include <fmt/format.h>

#include "frontends/cli/command.h"
#include "frontends/driver/migration.h"

namespace regraft::cli {
namespace {

constexpr size_t kTermColumns = 24;
constexpr size_t kLineColumns = 100;

constexpr std::string_view kFirstSteps = R"(
Examples:
  migrate describe new.pt -o new.yaml    # list a model's tensors, to commit in its place
  migrate recipe.yaml old.pt -n          # see the diff; no tensor is read
  migrate recipe.yaml old.pt -o out.pt   # see it, then write the result
  migrate strip-wrappers ddp.pt -o model.safetensors

A recipe:
  version: 1
  target: new.yaml                       # every tensor is checked against it
  rules:
    - use: strip-wrappers
    - {match: '^encoder\.(\d+)\.', rename: 'blocks.\1.'}
    - {match: '\.qkv\.', split: {dim: 0, into: [.q., .k., .v.]}}
)";

constexpr std::string_view kExitCodes = R"(
Exit codes: 0 sound; 1 the recipe does not fit the data; 2 bad usage or input; 3 an outside failure.
)";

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

std::string option_list(std::string_view title, const std::vector<Option>& options) {
  std::string text = fmt::format("\n{}:\n", title);
  for (const Option& option : options) text += option_definition(option);
  return text;
}

std::string command_list() {
  std::string text = "\nCommands, each with its own help, as in `migrate describe --help`:\n";
  for (const Command& command : commands()) {
    if (!command.name.empty()) text += definition(command.name, command.summary);
  }
  return text;
}

std::string described_library_sets() {
  std::string text = "\nLibrary sets, to give as RECIPE or to `use` in one:\n";
  for (const auto& [name, description] : library_sets()) {
    text += fmt::format("  {}\n      {}\n", name, description.substr(0, description.find('\n')));
  }
  return text;
}

std::string named_library_sets() {
  std::string text =
      "\nLibrary sets, to give as RECIPE or to `use` in one (`migrate --help -v` describes them):";
  for (const auto& [name, description] : library_sets()) {
    const size_t used_columns = text.size() - text.rfind('\n') - 1;
    if (text.back() == ':' || used_columns + 2 + name.size() > kLineColumns) text += '\n';
    text += fmt::format("  {}", name);
  }
  return text + '\n';
}

}  // namespace

std::string help_text(const Command& command, bool is_verbose) {
  const bool is_main = command.name.empty();
  std::string text =
      fmt::format("{}\n\nUsage: {}\n{}", command.summary, command.usage, command.details);
  text += option_list(command.groups.empty() ? "Options" : "Common options", command.options);
  if (is_main) text += command_list().append(kFirstSteps);
  for (const OptionGroup& group : command.groups) text += option_list(group.title, group.options);
  if (!is_main) return text;
  text += is_verbose ? described_library_sets() : named_library_sets();
  return text.append(kExitCodes);
}

}  // namespace regraft::cli
