#pragma once

#include <optional>
#include <vector>

#include "rules/compile/assemble.h"
#include "rules/sources/params.h"

namespace regraft {

// One recipe of a compilation, with its params set.
class Stage {
 public:
  Stage(Compilation& compilation, const Recipe& recipe);

  const Recipe& recipe() const { return recipe_; }
  std::string description() const;
  std::vector<Code> allowed() const;
  Args source_keys() const { return {recipe_.source, params_}; }
  // Where the recipe looks for the weights, in order.
  std::vector<std::string> weight_entries() const;
  // The same, in what it has written.
  std::vector<std::string> written_entries() const;
  // With no paths, its `like`.
  std::vector<LoadedCheckpoint> open(const std::vector<Path>& paths) const;

  struct Place {
    bool is_first = true;
    bool is_last = true;
  };
  // The files are those of `open`, or the result of the stage before.
  Outcome run(std::vector<LoadedCheckpoint> files, Place place);

  // These hold after run().
  std::vector<FollowItem> followed() const;
  std::vector<std::string> carried() const;
  const LoadedCheckpoint& source() const { return parts_.front().loaded; }

 private:
  void open_everything(std::vector<LoadedCheckpoint> files, Place place);
  void define_facts();
  MigratedWeights transform(std::vector<SourceTensor> origins, Diagnostics& diagnostics);
  MigratedWeights take_all_from_target();
  void review(const MigratedWeights& result, size_t first_diagnostic);
  Outcome assemble_output(MigratedWeights result, Place place);

  Compilation& compilation_;
  const Recipe& recipe_;
  LazyScope facts_;
  Params params_;
  std::vector<SourcePart> parts_;
  std::optional<LoadedCheckpoint> target_file_;
  std::optional<Target> target_;
  bool is_absent_ = false;
};

}  // namespace regraft
