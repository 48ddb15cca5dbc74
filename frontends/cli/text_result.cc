#include "frontends/cli/text_result.h"

#include "engine/core/errors.h"
#include "engine/storage/storage.h"
#include "frontends/cli/signals.h"

namespace regraft::cli {

void deliver_text(std::string_view text, const Arguments& arguments, Console& console,
                  bool replaceable) {
  const std::string output = arguments.text("output").value_or("-");
  if (output == "-") return console.print(text);
  if (Location(output).exists() && !replaceable && !arguments.has("force")) {
    throw BadInput(output + " exists", "choose another name, or replace it with --force");
  }
  defer_stop_signals();
  write_small_file(output, text);
}

}  // namespace regraft::cli
