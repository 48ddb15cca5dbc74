#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/config_keys.h"
#include "engine/conventions/transformers.h"
#include "engine/core/errors.h"
#include "rules/output/config.h"
#include "rules/output/resizes.h"

namespace regraft {
namespace {

std::optional<std::string> why_file_is_stale(Graph& graph, const Checkpoint& output,
                                             const std::string& folder, const std::string& name,
                                             const MigratedWeights& result, const Json& edits) {
  if (is_tokenizer_file(name)) {
    const std::optional<std::string> tensor = Resizes(result).moved_token(std::nullopt);
    return tensor ? std::optional(fmt::format("rows of {} are gone or have moved", *tensor))
                  : std::nullopt;
  }
  const auto sets_image_size = [](const auto& edit) { return edit.key().ends_with("image_size"); };
  if (name == kPreprocessorConfigFile &&
      std::any_of(edits.items().begin(), edits.items().end(), sets_image_size))
    return "the config's image_size is set";
  if (name != kGenerationConfigFile && name != kTrainerStateFile) return std::nullopt;
  Json content;
  Diagnostics unreadable;  // Then no loader reads it either.
  attempt<BadInput>(unreadable,
                    [&] { content = read_config(output, folder + name).value_or(Json()); });
  if (!content.is_object()) return std::nullopt;
  if (name == kTrainerStateFile) {
    if (content.value("best_model_checkpoint", Json()).is_null()) return std::nullopt;
    return "best_model_checkpoint names another checkpoint, which Trainer may load at the end, so "
           "migrate that one too";
  }
  // Its keys that go by layers mean the decoder's.
  const Json table = {{"decoder", content}};
  for (const auto& [key, reason] : find_stale_keys(graph, result, table, table, {})) {
    const std::string own = key.substr(key.find('/') + 1);
    if (key_meaning(own) == KeyMeaning::token_id || key_meaning(own) == KeyMeaning::layer_index)
      return fmt::format("of {}, {}", own, reason);
  }
  return std::nullopt;
}

}  // namespace

void check_plain_files(Compilation& compilation, const Checkpoint& output,
                       const LoadedCheckpoint& source, const MigratedWeights& result,
                       const Args& keys, const std::string& folder) {
  if (output.side_files.empty() || compilation.job.model()) return;
  const WeightChanges changes(result, Parameters(result));
  for (const SideFile& file : changes.any() ? output.side_files : std::vector<SideFile>()) {
    const SideFile* own = source.checkpoint->side_file(file.name);
    if (!file.name.starts_with(folder) || !own || own->path != file.path ||
        is_within_any(file.name, keys.texts("carry")) ||
        is_within_any(file.name, compilation.job.carry))
      continue;
    if (const auto reason =
            why_file_is_stale(compilation.arena.graph, output, folder,
                              file.name.substr(folder.size()), result, keys.value("config"))) {
      compilation.report.diagnostics.push_back(
          {Severity::warning,
           Code::maybe_stale,
           fmt::format("{} may no longer fit the weights: {}", file.name, *reason),
           changes.span,
           {},
           "give a new one under `output.files`, or name it in `output.drop` or `output.carry`"});
    }
  }
}

}  // namespace regraft
