#include "engine/execute/findings.h"

#include <fmt/format.h>

#include "engine/checkpoint/weights.h"
#include "engine/core/text.h"

namespace regraft {

void ValueProblems::add(const ValueProblems& later) {
  if (overflow.empty()) {
    overflow = later.overflow;
    overflow_help = later.overflow_help;
  }
  not_equal = not_equal || later.not_equal;
  nonzero_count += later.nonzero_count;
  zeroed_count += later.zeroed_count;
}

Diagnostic diagnose(const ValueProblems& findings, const PlannedTensor& tensor) {
  Diagnostic diagnostic{.span = tensor.span, .tensor = tensor.name};
  if (findings.not_equal) {
    diagnostic.code = Code::not_equal;
    diagnostic.message =
        fmt::format("{} stands for values that must be equal, and they differ", tensor.name);
    diagnostic.help = "compare them with `migrate diff`; to take just one, drop the others first";
  } else if (!findings.overflow.empty()) {
    diagnostic.code = Code::overflow;
    diagnostic.message = fmt::format("{}: {}", tensor.name, findings.overflow);
    diagnostic.help = findings.overflow_help;
  } else {
    diagnostic.severity = Severity::warning;
    diagnostic.code = Code::underflow;
    diagnostic.message =
        fmt::format("rounding turns {:.3g}% of the non-zero values of {} into zero",
                    100 * findings.zeroed_count / findings.nonzero_count, tensor.name);
    diagnostic.help = "use a dtype with a wider range, or add `allow: [underflow]`";
  }
  return diagnostic;
}

Diagnostics with_tied_names(std::map<TensorId, Diagnostic> diagnostics, const Checkpoint& output) {
  if (diagnostics.empty()) return {};
  std::map<TensorId, std::vector<std::string>> names;
  if (const auto node =
          output.weights_entry ? find_entry(output, *output.weights_entry) : std::nullopt) {
    for (Weight& weight : items_as_weights(output, *node).value_or(std::vector<Weight>())) {
      if (weight.tensor) names[*weight.tensor].push_back(std::move(weight.name));
    }
  }
  Diagnostics all;
  for (auto& [tensor, diagnostic] : diagnostics) {
    if (diagnostic.code == Code::not_equal && names[tensor].size() > 1)
      diagnostic.message += fmt::format(" ({} are tied)", list_text(names[tensor]));
    all.push_back(std::move(diagnostic));
  }
  return all;
}

}  // namespace regraft
