#include "frontends/driver/opened_weights.h"

#include "engine/core/errors.h"
#include "engine/formats/formats.h"

namespace regraft {
namespace {

bool has_entry(const Source& source, const std::optional<std::string>& entry) {
  return entry && find_entry(source.checkpoint(), *entry);
}

OpenedWeights with_weights(std::unique_ptr<Source> source,
                           const std::optional<std::string>& entry) {
  std::vector<std::string> choices;
  if (entry) choices.push_back(*entry);
  Diagnostics diagnostics;
  std::optional<Weights> weights = find_weights(source->checkpoint(), choices, diagnostics);
  // Not `ambiguous-weights`: its exit code would say that the two differ.
  if (!weights) throw BadInput(diagnostics.at(0).message, "choose with --weights ENTRY");
  return {std::move(source), std::move(*weights)};
}

}  // namespace

std::pair<OpenedWeights, OpenedWeights> open_pair(const Location& a, const Location& b,
                                                  const std::optional<std::string>& entry) {
  std::unique_ptr<Source> first = make_source(open_checkpoint(a));
  std::unique_ptr<Source> second = make_source(open_checkpoint(b));
  const bool in_first = has_entry(*first, entry);
  const bool in_second = has_entry(*second, entry);
  return {with_weights(std::move(first), in_first || !in_second ? entry : std::nullopt),
          with_weights(std::move(second), in_second || !in_first ? entry : std::nullopt)};
}

}  // namespace regraft
