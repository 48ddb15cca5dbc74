#include <fmt/format.h>
#include <fmt/ranges.h>

#include "engine/core/text.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/console.h"

namespace regraft::cli {
namespace {

constexpr std::string_view kCompletionDetails = R"script(
Add one of these to ~/.bashrc, or to ~/.zshrc after compinit:
  eval "$(migrate completion bash)"
  eval "$(migrate completion zsh)"
)script";

// Where this script offers nothing, the shell completes file names.
constexpr std::string_view kCompletionScript = R"script(_regraft() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} options words=
  case ${{COMP_WORDS[1]}} in
{options}  esac
  case $previous in
{choices}  esac
  if [[ $word == -* ]]; then
    words=$options
  elif [[ $COMP_CWORD == 1 ]]; then
    words="{first_words}"
  fi
  COMPREPLY=($(compgen -W "$words" -- "$word"))
  if [[ $COMP_CWORD == 1 && ${{#COMPREPLY[@]}} != 0 ]]; then
    local IFS=$'\n'
    COMPREPLY+=($(compgen -f -- "$word"))
  fi
}}
complete -o default -o filenames -F _regraft migrate regraft
)script";

std::string completion_script() {
  std::string options;
  std::vector<std::string> first_words;
  std::map<std::string_view, std::string> choices;
  for (const Command& command : commands()) {
    std::vector<std::string_view> names;
    for (const Option& option : command.all_options()) {
      names.push_back(option.name);
      if (option.value.find('|') == std::string_view::npos) continue;
      choices[option.name] = fmt::format("    --{}) words=\"{}\" ;;\n", option.name,
                                         fmt::join(split(option.value, '|'), " "));
    }
    // Each case is prepended, so that the catch-all for `migrate` itself comes last.
    options.insert(
        0, fmt::format("    {}) options=\"--{}\" ;;\n", command.name.empty() ? "*" : command.name,
                       fmt::join(names, " --")));
    if (!command.name.empty()) first_words.emplace_back(command.name);
  }
  for (const auto& [name, description] : library_sets()) first_words.push_back(name);
  std::string choice_lines;
  for (const auto& [name, line] : choices) choice_lines += line;
  return fmt::format(kCompletionScript, fmt::arg("options", options),
                     fmt::arg("choices", choice_lines),
                     fmt::arg("first_words", fmt::format("{}", fmt::join(first_words, " "))));
}

int run_completion(const Arguments& arguments, Console& console) {
  const std::string& shell = arguments.operands(1, 1)[0];
  if (shell != "bash" && shell != "zsh") {
    fail_usage("there is no completion for " + shell, "expected one of: bash, zsh");
  }
  if (shell == "zsh") console.print("autoload -U +X bashcompinit && bashcompinit\n");
  console.print(completion_script());
  return 0;
}

}  // namespace

Command completion_command() {
  return {.name = "completion",
          .usage = "migrate completion bash|zsh",
          .summary = "Print a script that completes commands and options in the shell.",
          .details = kCompletionDetails,
          .options = {kHelpOption},
          .run = run_completion};
}

}  // namespace regraft::cli
