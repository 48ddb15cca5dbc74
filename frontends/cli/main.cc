#include <iostream>
#include <new>

#include "engine/core/errors.h"
#include "frontends/cli/arguments.h"
#include "frontends/cli/command.h"
#include "frontends/cli/console.h"
#include "frontends/cli/signals.h"

namespace regraft::cli {
namespace {

bool is_a_migration(const std::vector<std::string>& words) {
  try {
    const Arguments arguments(commands().front(), words);
    return Location(words[0]).exists() && (arguments.has("output") || arguments.has("dry-run"));
  } catch (const FatalError&) {
    return false;
  }
}

// Takes the command's name off `words`.
const Command& take_command(std::vector<std::string>& words) {
  for (const Command& command : commands()) {
    if (words.empty() || command.name.empty() || words[0] != command.name) continue;
    if (command.yields_to_a_path && is_a_migration(words)) break;
    words.erase(words.begin());
    return command;
  }
  return commands().front();
}

int run_command(std::vector<std::string> words, Console& console) {
  const Command& command = take_command(words);
  const Arguments arguments(command, words);
  console.configure(arguments);
  if (arguments.has("help")) {
    console.print(help_text(command, arguments.has("verbose")));
    return 0;
  }
  const int status = command.run(arguments, console);
  // With -o the result is a file, and that stands even if the report was lost.
  if (status == 0 && console.lost_output() && !arguments.has("output")) {
    std::cerr << "error[outside-failure]: cannot write to standard output\n";
    return 3;
  }
  return status;
}

int run_and_report(const std::vector<std::string>& words) {
  Console console(words);
  Report failed;
  try {
    return run_command(words, console);
  } catch (const Error& error) {
    failed.diagnostics = {error.diagnostic};
  } catch (const std::bad_alloc&) {
    failed.diagnostics = {OutsideFailure("out of memory").diagnostic};
  } catch (const std::exception& error) {
    failed.diagnostics = {
        OutsideFailure(error.what(), "this is a bug in Regraft: please report it").diagnostic};
  }
  console.show(failed);
  return exit_code(failed.diagnostics);
}

}  // namespace
const std::vector<Command>& commands() {
  static const std::vector<Command> all = {
      migrate_command(), describe_command(),     suggest_command(),   verify_command(),
      check_command(),   diff_command(),         new_command(),       status_command(),
      upgrade_command(), extract_lora_command(), completion_command()};
  return all;
}

}  // namespace regraft::cli

int main(int argc, char** argv) {
  regraft::cli::ignore_write_signals();
  const int status = regraft::cli::run_and_report({argv + 1, argv + argc});
  if (status != 0) regraft::cli::die_if_asked_to_stop();
  return status;
}
