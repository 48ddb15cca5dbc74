#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace regraft::cli {

class Arguments;
class Console;

// Parsing, --help and shell completion all come from these rows.
struct Option {
  std::string_view name;
  char letter = 0;
  std::string_view value;  // "PATH", or choices as "auto|always|never". Empty for a switch.
  std::string_view help;
  bool repeatable = false;
};

struct OptionGroup {
  std::string_view title;
  std::vector<Option> options;
};

struct Command {
  std::string_view name;  // Empty for `migrate` itself.
  std::string_view usage;
  std::string_view summary;
  std::string_view details;           // With examples.
  std::vector<Option> options;        // The help shows these first.
  std::vector<OptionGroup> groups{};  // The rarer options of a command that has many.
  // Returns the exit code. Throws FatalError.
  int (*run)(const Arguments&, Console&) = nullptr;
  // A recipe or a checkpoint may have had its name before there was such a command.
  bool yields_to_a_path = false;

  std::vector<Option> all_options() const {
    std::vector<Option> all = options;
    for (const OptionGroup& group : groups)
      all.insert(all.end(), group.options.begin(), group.options.end());
    return all;
  }
};

inline constexpr Option kReportOption = {"report", 0, "text|json|markdown|github",
                                         "the form of the report (default: text)"};
inline constexpr Option kColorOption = {"color", 0, "auto|always|never",
                                        "auto colours a terminal, unless NO_COLOR is set"};
inline constexpr Option kVerboseOption = {"verbose", 'v', "", "fold nothing: show every tensor"};
inline constexpr Option kEachDiffOption = {"verbose", 'v', "",
                                           "print each diff, and fold no diagnostic"};
inline constexpr Option kQuietOption = {"quiet", 'q', "", "print only errors"};
inline constexpr Option kStrictOption = {"strict", 0, "", "take warnings for errors"};
inline constexpr Option kWeightsOption = {"weights", 0, "ENTRY",
                                          "the entry that holds the weights, such as ema/model"};
inline constexpr Option kSetOption = {"set", 0, "NAME=VALUE",
                                      "a param of the recipe; @FILE reads a file", true};
inline constexpr Option kChainOption = {"chain", 0, "DIR",
                                        "the folder of the model's recipes (default: migrations)"};
inline constexpr Option kInputOption = {"input", 0, "NAME=PATH",
                                        "a further checkpoint that the recipe declares", true};
inline constexpr Option kDeviceOption = {"device", 0, "DEVICE",
                                         "auto (default), cpu, cuda or cuda:N"};
inline constexpr Option kMemoryOption = {"max-memory", 0, "SIZE",
                                         "a cap on peak memory (default: 1GiB)"};
inline constexpr Option kThreadsOption = {"threads", 0, "N",
                                          "how many to use (default: one for each usable core)"};
inline constexpr Option kHelpOption = {"help", 'h', "", "print this help"};

Command migrate_command();
Command describe_command();
Command diff_command();
Command check_command();
Command suggest_command();
Command verify_command();
Command extract_lora_command();
Command new_command();
Command status_command();
Command upgrade_command();
Command completion_command();

// `migrate` itself comes first.
const std::vector<Command>& commands();

// That of `migrate` itself also lists the other commands and the library sets, which it
// describes if `is_verbose`.
std::string help_text(const Command& command, bool is_verbose);

}  // namespace regraft::cli
