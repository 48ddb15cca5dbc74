#pragma once

#include <string>
#include <vector>

#include "rules/parse/recipe.h"
#include "rules/sources/compilation.h"
#include "rules/sources/loaded_checkpoint.h"

namespace regraft {

// A checkpoint whose weights join the working set.
struct SourcePart {
  LoadedCheckpoint loaded;
  std::string prefix{};  // "0:", "lora:"
  bool is_input = false;
  bool is_average = false;
};

// The files that `paths` lead to under `keys`, which are a source's or an input's. With no paths,
// in a dry run, the descriptions under `like`. Empty if the source is absent and may be.
std::vector<LoadedCheckpoint> open_files(Compilation& compilation, const std::vector<Path>& paths,
                                         const Args& keys, const Path& recipe_folder,
                                         const std::vector<std::string>& entries);

// How the files differ from `like`. From a description that fits, they learn which tensors are
// buffers, and their order if they have none.
Diagnostics check_against_like(Compilation& compilation, std::vector<LoadedCheckpoint>& files,
                               const Args& keys, const Path& recipe_folder);

std::vector<SourcePart> combine_files(Compilation& compilation, std::vector<LoadedCheckpoint> files,
                                      const Args& keys);

SourcePart open_input(Compilation& compilation, const Input& input, const Scope& params);

}  // namespace regraft
