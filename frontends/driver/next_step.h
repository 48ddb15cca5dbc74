#pragma once

#include "frontends/driver/recipe_files.h"
#include "rules/suggest/suggest.h"

namespace regraft {

// `migrate new`: holds the model as it is now against a chain's last version.
class NextStep {
 public:
  // The model is `target`, or else what the chain's models.py builds. Throws a FatalError.
  NextStep(Location chain, const std::optional<Location>& target,
           const std::optional<std::string>& weights);

  // How the model differs from the last version, as errors.
  const Diagnostics& differences() const { return differences_; }
  bool has_version() const { return last_version_.has_value(); }

  struct Draft {
    std::vector<Location> files;
    std::optional<suggest::Suggestion> rules{};
  };
  // Writes the model's description and, if there is a version before it, the step that leads to it.
  Draft write(const std::string& name);

 private:
  OpenedCheckpoint open_text(const std::string& name, const std::string& text);
  void find_last_version();
  void compare();
  std::string stem_for(const std::string& name) const;
  Json source_section() const;

  Location folder_;
  FileLoader loader_;
  std::optional<Program> chain_;
  std::string description_;
  LoadedCheckpoint model_;
  std::optional<LoadedCheckpoint> last_version_;
  std::string last_version_file_;  // As the chain spells it. Empty if there is none yet.
  Diagnostics differences_;
};

}  // namespace regraft
