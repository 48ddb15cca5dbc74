#include "engine/conventions/quantization.h"
#include "engine/conventions/transformers.h"
#include "engine/core/errors.h"
#include "engine/formats/formats.h"
#include "frontends/driver/migration.h"
#include "frontends/driver/python_models.h"
#include "frontends/driver/recipe_files.h"

namespace regraft {
namespace {

std::string describe_as_recipe_sees(const Location& path, const Job& job, const std::string& recipe,
                                    FileLoader& loader, bool as_json) {
  Report report;
  const std::optional<Program> program =
      parse_program(find_program(recipe), loader, report.diagnostics);
  if (!program) throw FatalError(report.diagnostics.front());
  Arena arena;
  Compilation compilation{job, loader, report, arena};
  const BoundRecipe bound(compilation, *program->recipes.front());
  const std::vector<LoadedCheckpoint> files = bound.open(compilation, {path});
  if (files.empty()) throw BadInput("the recipe finds no checkpoint in " + path.string());
  const LoadedCheckpoint& first = files.front();
  const std::optional<SideFile> config = first.config_file(bound.source_keys());
  if (!config) return describe(*first.checkpoint, first.weights, as_json);
  Checkpoint with_config = *first.checkpoint;
  if (!with_config.side_file(config->name)) with_config.side_files.push_back(*config);
  return describe(with_config, first.weights, as_json, config->name);
}

}  // namespace

std::string describe_checkpoint(const Location& path, const std::optional<std::string>& weights,
                                const std::optional<std::string>& recipe, bool as_json) {
  FileLoader loader;
  if (recipe) return describe_as_recipe_sees(path, {.weights = weights}, *recipe, loader, as_json);
  const LoadedCheckpoint loaded =
      load_weights(loader.open(path), weights ? std::vector{*weights} : std::vector<std::string>());
  return describe(*loaded.checkpoint, loaded.weights, as_json);
}

std::string describe_config(const Location& path, bool as_json) {
  const Location file = path.is_folder() ? path / kConfigFile : path;
  const Json config = parse_json(read_text_file(file)->text, file.string());
  if (!config.is_object()) throw BadInput(file.string() + " is no config of transformers");
  if (!quantization_places(config).empty()) {
    throw BadInput(file.string() + " is of a quantized model, whose tensors it does not tell",
                   "describe the folder itself, or take the quantization out of the config");
  }
  FileLoader loader;
  loader.put_text(file, describe_from_config(config, NameSet::saved));
  const LoadedCheckpoint loaded = load_weights(loader.open(file), {});
  return describe(*loaded.checkpoint, loaded.weights, as_json);
}

}  // namespace regraft
