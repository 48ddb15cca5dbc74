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

struct Command {
  std::string_view name;  // Empty for `migrate` itself.
  std::string_view usage;
  std::string_view summary;
  std::string_view details;  // With examples.
  std::vector<Option> options;
  // Returns the exit code. Throws FatalError.
  int (*run)(const Arguments&, Console&) = nullptr;
};

inline constexpr Option kReportOption = {"report", 0, "text|json|markdown|github",
                                         "the form of the report (default: text)"};
inline constexpr Option kColorOption = {"color", 0, "auto|always|never",
                                        "auto colours a terminal, unless NO_COLOR is set"};
inline constexpr Option kVerboseOption = {"verbose", 'v', "", "fold nothing: show every tensor"};
inline constexpr Option kQuietOption = {"quiet", 'q', "", "print only errors"};
inline constexpr Option kStrictOption = {"strict", 0, "", "take warnings for errors"};
inline constexpr Option kWeightsOption = {"weights", 0, "ENTRY",
                                          "the entry that holds the weights, such as ema/model"};
inline constexpr Option kHelpOption = {"help", 'h', "", "print this help"};

Command migrate_command();
Command describe_command();
Command diff_command();
Command check_command();
Command suggest_command();
Command completion_command();

// `migrate` itself comes first.
const std::vector<Command>& commands();

// That of `migrate` itself also lists the other commands and the library sets.
std::string help_text(const Command& command);

}  // namespace regraft::cli
