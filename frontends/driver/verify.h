#pragma once

#include "frontends/driver/migration.h"
#include "frontends/driver/python_models.h"

namespace regraft {

struct VerifyOptions {
  std::optional<Location> models;  // Unset: models.py beside the recipe.
  std::optional<double> tolerance;
  bool fix = false;
  bool has_own_values = false;
};

// Of the request, they use the recipe, the source, the params, the inputs, the seed and `strict`.
// They throw FatalError.
Verdict verify_recipe(const Request& request, const VerifyOptions& options);
Verdict verify_folders(const Location& old_folder, const Location& new_folder,
                       const Request& request, const VerifyOptions& options);

}  // namespace regraft
