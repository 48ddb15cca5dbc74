#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "engine/checkpoint/layout.h"
#include "engine/checkpoint/source.h"
#include "engine/report/report.h"
#include "rules/actions/workspace.h"
#include "rules/parse/recipe.h"

namespace regraft {

using Assignments = std::vector<std::pair<std::string, std::string>>;

// A checkpoint in files, or in a program's memory.
using CheckpointRef = std::variant<Location, std::shared_ptr<Source>>;

struct FileOutput {
  std::optional<Location> path;  // A dry run needs none.
  std::optional<std::string> format;
};

// A live model. It has no entries or side files, so the last recipe's `output` does not apply.
struct ModelOutput {
  bool with_optimizer = false;
  bool with_ema = false;
  Json config{};  // If it is a model of transformers.
};

// All that a plan depends on, beside its recipes and the files that they name.
struct Job {
  std::vector<CheckpointRef> sources;
  std::optional<CheckpointRef> target;
  std::optional<Location> adapter;  // Then the sources are its base, and it is what is written.
  std::variant<FileOutput, ModelOutput> output;
  Assignments params;       // --set, as typed.
  Assignments json_params;  // Values in JSON, which keep their type.
  std::map<std::string, Location> inputs;
  std::optional<std::string> weights;
  std::optional<Json> config;  // In the place of the source's.
  // Each adds to the recipe's key of that name.
  std::vector<std::string> follow;
  std::vector<std::string> drop;
  std::vector<std::string> carry;
  std::optional<uint64_t> seed;
  bool dry_run = false;
  bool again = false;
  bool reverse = false;
  std::optional<std::string> from;
  std::optional<std::string> to;
  std::optional<std::string> at;
  bool is_from_assumed = false;        // `from` holds only for a source whose place cannot be told.
  bool plans_base_of_adapter = false;  // Nothing beside the weights and the config counts.
  bool finds_losses = false;           // A dry run always does.

  const ModelOutput* model() const { return std::get_if<ModelOutput>(&output); }
  bool loads_optimizer() const { return model() && model()->with_optimizer; }
};

struct OpenedCheckpoint {
  const Checkpoint* checkpoint = nullptr;
  SourceId source;  // In its Read expressions.
};

// How the compiler opens checkpoints. It includes no format itself.
class CheckpointLoader : public RecipeLoader {
 public:
  // What it returns lasts as long as the loader. Throws BadInput.
  virtual OpenedCheckpoint open(const CheckpointRef& checkpoint) = 0;
  virtual bool holds(const Location& path) const = 0;
  // The folder that an archive, or a path through one, stands for. Any other path stays as it is.
  virtual Location as_folder(const Location& path) const { return path; }
  // By its name alone.
  virtual bool may_hold_tensors(const std::string& file_name) const = 0;
  // Describes the model of a transformers config, in the order of its code. Throws BadInput.
  virtual OpenedCheckpoint describe_model(const Json& config) = 0;
  // A file that a recipe adds to the output. Throws BadInput.
  virtual SideFile side_file(const std::string& name, const Location& path) = 0;
  virtual OutputFormat output_format(const std::optional<std::string>& named,
                                     const std::optional<Location>& path,
                                     const Checkpoint& source) const = 0;
};

// What all the steps of one compilation share.
struct Compilation {
  const Job& job;
  CheckpointLoader& loader;
  Report& report;
  Arena& arena;

  // Rules see an average of files, or the result of a chain's earlier steps, as a checkpoint of its
  // own. These are the values of each, by TensorId.
  std::vector<std::vector<Expr>> intermediates{};

  // For --reverse: the params that the stamp records for each recipe. Null if it records none.
  std::map<const Recipe*, Json> stamped_params{};

  // A chain judges the stamp once, for all of its steps.
  bool is_chain = false;

  // What the recipes have read of configs and entries, by the recipe's name.
  std::map<std::string, ValuesRead> values_read{};

  SourceId add_intermediate(std::vector<Expr> values);
  // Replaces the reads of intermediates by their values, except for those of `kept`.
  std::vector<Expr> substitute_intermediates(std::vector<Expr> values,
                                             std::optional<SourceId> kept = {});
};

}  // namespace regraft
