#include "frontends/cli/command.h"

namespace regraft::cli {

const std::vector<Command>& commands() {
  static const std::vector<Command> all = {migrate_command(), describe_command(),
                                           diff_command(),    check_command(),
                                           suggest_command(), completion_command()};
  return all;
}

}  // namespace regraft::cli
