#pragma once

#include <optional>

#include "frontends/driver/migration.h"
#include "frontends/driver/recipe_files.h"

namespace regraft {

// A plan as JSON: the recipes and descriptions that it was made of, what it took from the source,
// and its result. Applying it compiles those again, and refuses any other result. So the format is
// as stable as the recipe language, and the entries that are carried are the real source's.
void save_plan(const Location& path, const ProgramFiles& program, const Request& request,
               const CompiledPlan& compiled, const FileLoader& loader, const Report& report);

class SavedPlan {
 public:
  // Throws BadInput.
  explicit SavedPlan(const Location& path);

  // Gives the request the plan's options, and the shelf its files.
  void prepare(Request& request, FileLoader& loader) const;
  ProgramFiles program() const;
  // Reports `stale-plan` for whatever differs from what was reviewed.
  void verify(const std::optional<CompiledPlan>& compiled, Report& report) const;

 private:
  Location file_;
  std::string path_;
  Json document_;
};

}  // namespace regraft
