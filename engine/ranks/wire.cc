#include "engine/ranks/wire.h"

namespace regraft {

std::string wire_text(const Json& value) {
  return value.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Json diagnostic_to_wire(const Diagnostic& diagnostic) {
  Json form = {{"error", diagnostic.severity == Severity::error},
               {"code", code_name(diagnostic.code)},
               {"message", diagnostic.message},
               {"help", diagnostic.help}};
  if (diagnostic.tensor) form["tensor"] = *diagnostic.tensor;
  return form;
}

Diagnostic diagnostic_from_wire(const Json& form) {
  Diagnostic diagnostic{
      .severity = form.at("error").get<bool>() ? Severity::error : Severity::warning,
      .code = parse_code(form.at("code").get<std::string>()).value_or(Code::outside_failure),
      .message = form.at("message").get<std::string>(),
      .help = form.at("help").get<std::string>()};
  if (form.contains("tensor")) diagnostic.tensor = form.at("tensor").get<std::string>();
  return diagnostic;
}

}  // namespace regraft
