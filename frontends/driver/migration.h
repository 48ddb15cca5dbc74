#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/execute/execute.h"
#include "engine/ranks/process_group.h"
#include "engine/report/report.h"
#include "frontends/driver/output_files.h"
#include "frontends/driver/recipe_files.h"

namespace regraft {

// A run of `migrate`, as its options give it.
struct Request : Job {
  // A file, a folder or a library set. Unset: migrate.yaml, else migrations/.
  std::optional<Location> recipe;
  std::optional<std::string> recipe_text;  // YAML or JSON, in the place of a file.
  // For `verify`: only the rules of each step apply, and then those of this recipe's text.
  std::optional<std::string> repairs;
  bool strict = false;
  bool may_lose_in_place = false;  // `not-stored` stays a warning over the source.
  std::optional<Location> save_plan;
  std::optional<Location> plan;
  ExecuteOptions execution;
};

// A plan, made on construction from headers alone. Nothing here throws an Error: each becomes a
// diagnostic of the report, and exit_code() tells their kinds apart.
class Migration {
 public:
  explicit Migration(Request request);
  Migration(const Migration&) = delete;
  Migration& operator=(const Migration&) = delete;

  const Report& report() const { return report_; }
  // Writes the output if the report is ok, and adds to the report what the data showed.
  // With `distributed`, every rank calls it, even in a dry run or after an error.
  void apply();
  // Rank 0 reports for all ranks. Another prints a report only if it has lost rank 0.
  bool prints_report() const { return prints_report_; }
  // Adds to the report, as far as the recipe's `allow` lets it. Returns whether it is still ok.
  bool record(Diagnostics findings);

 protected:
  Request request_;
  FileLoader loader_;
  std::optional<CompiledPlan> compiled_;
  OutputFiles output_files_;

 private:
  void join_process_group();
  void plan();
  ProgramFiles find_recipes();
  void keep_only_rules(Program& program);
  void check_sources_have_data() const;
  void check_sources_are_spared() const;
  void prepare_output();
  void note_device(const Resources& resources);
  bool is_in_place() const;
  // Applies `allow` to the diagnostics from `first` on, which no recipe has seen, and then
  // --strict.
  void judge_warnings(size_t first);
  bool writes() const { return compiled_ && report_.ok() && !request_.dry_run && output_path_; }
  void apply_distributed();

  std::optional<Location> output_path_;
  Report report_;
  std::unique_ptr<ProcessGroup> group_;
  bool prints_report_ = true;
};

// `migrate describe`. With `recipe`, finds the weights and the config as that does. Throws
// FatalError.
std::string describe_checkpoint(const Location& path, const std::optional<std::string>& weights,
                                const std::optional<std::string>& recipe, bool as_json);
// The same for the folder that transformers would save, from a config.json or its folder.
std::string describe_config(const Location& path, bool as_json);

// The library sets: each one's name and its description.
Assignments library_sets();

}  // namespace regraft
