#pragma once

#include <memory>
#include <optional>
#include <string>

#include "rules/follow/dependents.h"

namespace regraft {

// A result, and the checkpoint made around it.
struct Outcome {
  MigratedWeights result;
  std::unique_ptr<OutputBuilder> builder;
};

struct Assembly {
  const LoadedCheckpoint& source;
  const LoadedCheckpoint* target = nullptr;
  const Args& keys;  // A recipe's `output`.
  Path recipe_folder{};
  Transform transform{};
  std::vector<FollowItem> follow{};
  std::vector<std::string> carry{};
  std::optional<std::string> weights_entry{};  // Unless `keys` names one. Default: the source's.
  bool is_last = true;                         // Of a chain: the job's output and format are its.
};

// The source, with its weights replaced by the result and all else as `output` says.
Outcome assemble(Compilation& compilation, MigratedWeights result, const Assembly& assembly);

}  // namespace regraft
