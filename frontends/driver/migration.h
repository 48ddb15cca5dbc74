#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/execute/execute.h"
#include "engine/report/report.h"
#include "rules/sources/job.h"

namespace regraft {

class FileLoader;
struct CompiledPlan;

// Checkpoints in memory, by the made-up paths under which a request names them.
using HeldSources = std::vector<std::pair<Path, std::unique_ptr<Source>>>;

// A run of `migrate`, as its options give it.
struct Request : Job {
  // A file, a folder or a library set. Unset: migrate.yaml, else migrations/.
  std::optional<std::string> recipe;
  std::optional<std::string> recipe_text;  // YAML or JSON, in the place of a file.
  bool strict = false;
  std::optional<Path> save_plan;
  std::optional<Path> plan;
  ExecuteOptions execution;
};

// A plan, made on construction from headers alone. Nothing here throws a Failure: each becomes a
// diagnostic of the report, and exit_code() tells their kinds apart.
class Migration {
 public:
  explicit Migration(Request request, HeldSources held = {});
  ~Migration();

  const Report& report() const;
  // Writes the output if the report is ok, and adds to the report what the data showed.
  // With `distributed`, every rank calls it, even in a dry run or after an error.
  void apply();
  // False on every rank but 0, whose report stands for all, unless this one has lost rank 0.
  bool prints_report() const;

  // For putting the output elsewhere than in files. Null unless the report is ok.
  const CompiledPlan* compiled() const;
  const FileLoader& loader() const;
  // Adds to the report, as far as the recipe's `allow` lets it. Returns whether it is still ok.
  bool record(Diagnostics findings);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Validates one recipe or chain and dry-runs it on its `like` and its `checks`: a report for each.
std::vector<Report> check_recipe(const Path& recipe, bool strict);

// `migrate describe`. With `recipe`, finds the weights and the config as that does. Throws Failure.
std::string describe_checkpoint(const Path& path, const std::optional<std::string>& weights,
                                const std::optional<std::string>& recipe, bool as_json);

// The library sets: each one's name and its description.
Assignments library_sets();

}  // namespace regraft
