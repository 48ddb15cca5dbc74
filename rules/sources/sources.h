#pragma once

#include "rules/sources/loaded_checkpoint.h"
#include "rules/sources/params.h"

namespace regraft {

// The checkpoints that `find` and `last` pick in a folder; the path itself if it is no folder or
// there is no `find`. Empty only under `absent: initialize`.
std::vector<Location> find_checkpoints(const Location& given, const Args& keys,
                                       const CheckpointLoader& loader);

// How many files `find` would give, as far as the recipe tells.
size_t expected_file_count(const Args& keys);

// Rejects a path that would lead out of its folder.
Path path_inside(const std::string& path, const Span& span);

// Every stamp that a checkpoint holds, each with the name of its place.
std::vector<std::pair<std::string, Stamp>> stamp_copies(const Checkpoint& checkpoint);
// Throws the FatalError `ambiguous-start` if they disagree.
Stamp read_stamp(const Checkpoint& checkpoint);
// Whether its stamp tells where it stands in a chain.
bool has_steps(const Checkpoint& checkpoint);
// Whether both have stamps of a chain, and those list other steps.
bool has_other_steps(const Checkpoint& one, const Checkpoint& other);
std::optional<std::string> stamp_in_config(const Checkpoint& checkpoint);

// A checkpoint whose weights join the working set.
struct SourcePart {
  LoadedCheckpoint loaded;
  std::string prefix{};  // "0:", "lora:"
  bool is_input = false;
  bool is_average = false;
  // Why some tensors cannot be averaged, by name. It is an error only if the rules keep them.
  std::map<std::string, Diagnostic> unaveraged{};
};

// The files that `paths` lead to under `keys`, which are a source's or an input's. With no paths,
// in a dry run, the descriptions under `like`. Empty if the source is absent and may be.
std::vector<LoadedCheckpoint> open_files(Compilation& compilation,
                                         const std::vector<CheckpointRef>& paths, const Args& keys,
                                         const Location& recipe_folder,
                                         const std::vector<std::string>& entries);

// How the files differ from `like`. From a description that fits, they learn which tensors are
// buffers, and their order if they have none.
Diagnostics check_against_like(Compilation& compilation, std::vector<LoadedCheckpoint>& files,
                               const Args& keys, const Location& recipe_folder);

// Gives a checkpoint the buffers of a description, and its order if it has none.
void learn_from(const LoadedCheckpoint& like, LoadedCheckpoint& file);

// Warnings for where the configs or the tokenizers of two models differ. `keys` name the config.
Diagnostics compare_models(const LoadedCheckpoint& first, const LoadedCheckpoint& other,
                           const Args& keys);
// Warns of what makes an average or a merge of these files suspect, although their tensors fit.
void warn_of_blending(Compilation& compilation, const std::vector<LoadedCheckpoint>& files,
                      const Args& keys, const Span& span);

std::vector<SourcePart> combine_files(Compilation& compilation, std::vector<LoadedCheckpoint> files,
                                      const Args& keys);

SourcePart open_input(Compilation& compilation, const Input& input, const Scope& params);

// A recipe with its params set.
class BoundRecipe {
 public:
  BoundRecipe(const Compilation& compilation, const Recipe& recipe);

  const Recipe& recipe() const { return recipe_; }
  const Params& params() const { return params_; }
  // What expressions see beside the params: `config`, `entries` and `inputs`, once those are open.
  const Scope& source_variables() const { return source_variables_; }
  Args keys() const { return {recipe_.keys, params_}; }
  Args source_keys() const { return {recipe_.source, params_}; }
  Args output_keys() const { return {recipe_.output, params_}; }

  // The entries in which the recipe looks for the weights, in order.
  std::vector<std::string> weight_entries() const;
  // The same for a checkpoint that the recipe has written.
  std::vector<std::string> written_entries() const;
  // With no `sources`, it opens the recipe's `like`.
  std::vector<LoadedCheckpoint> open(Compilation& compilation,
                                     const std::vector<CheckpointRef>& sources) const;

 protected:
  const Recipe& recipe_;
  std::optional<std::string> chosen_weights_;
  LazyScope source_variables_;
  Params params_;
};

// What a recipe runs on: the job's sources, or the result of the step before.
using RecipeSource = std::variant<std::vector<CheckpointRef>, LoadedCheckpoint>;

// A recipe with its source, its inputs and its target open.
class OpenedRecipe : public BoundRecipe {
 public:
  // The job's target replaces that of the last recipe only.
  OpenedRecipe(Compilation& compilation, const Recipe& recipe, const RecipeSource& from,
               bool is_last);

  const std::vector<SourcePart>& parts() const { return parts_; }
  // Under `absent: initialize` this may be the target, in the place of a source that is not there.
  const LoadedCheckpoint& source() const { return parts_.front().loaded; }
  bool is_source_absent() const { return is_source_absent_; }
  // Both are null if there is no target.
  const LoadedCheckpoint* target_file() const { return target_file_ ? &*target_file_ : nullptr; }
  const Target* target() const { return target_ ? &*target_ : nullptr; }

  // Null unless the target is a live model of transformers.
  const Json* model_config() const { return model_config_; }

  // Gives the `output` section its view: `shapes` is called if it reads those of the result.
  void define_output_variables(const std::function<Json()>& shapes);

 private:
  void learn_order_from_config(Compilation& compilation, LoadedCheckpoint& file) const;
  void open_target(Compilation& compilation, bool is_last);
  void define_source_variables(Compilation& compilation);

  std::vector<SourcePart> parts_;
  bool is_source_absent_ = false;
  std::optional<LoadedCheckpoint> target_file_;
  std::optional<Target> target_;
  const Json* model_config_ = nullptr;
};

}  // namespace regraft
