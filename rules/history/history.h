#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/plan/plan.h"
#include "engine/report/report.h"
#include "rules/compile/compile.h"

namespace regraft {

// One recipe, or the steps of a chain in order.
struct Program {
  std::vector<std::shared_ptr<const Recipe>> recipes;
  bool is_chain = false;
  std::string chain_name{};  // Of its folder.
  // For a chain with no step yet: a recipe with no rules, whose `like` is its only version.
  std::shared_ptr<const Recipe> blank{};

  // The step that leads to the version with this many steps.
  const Recipe& step_before(size_t version) const {
    return version > 0 ? *recipes[version - 1] : *blank;
  }
  // By its file's name, with or without the extension. Rejects the usage if there is none.
  size_t index_of(const std::string& step) const;
  // For --at: the version after that step, or 0 for "start".
  size_t version_at(const std::string& step) const;
};

// What a stamp says about a chain.
struct StampReading {
  std::vector<bool> has;          // For each step.
  std::vector<bool> has_edited;   // In a form that it has no more.
  std::optional<size_t> version;  // Empty if it says nothing of this chain.
  bool is_complete = false;       // It would list any step that the checkpoint has.
  Stamp stamp;                    // With the steps as they are now, less the recipes with errors.
  Diagnostics problems;
};
StampReading read_steps(const Program& chain, const Stamp& stamp, const std::string& path);
// The stamp of a checkpoint that has every step.
Stamp latest_stamp(const Program& chain);
// The line with which a step also stands for an earlier form of it, ready to paste.
std::string replaces_line(const Recipe* step, const std::string& earlier_hash);

// The names and shapes of a chain's versions. Version i is that of a checkpoint with i steps.
class Versions {
 public:
  // It borrows all three, and opens descriptions only when they are needed.
  Versions(const Program& chain, const Job& job, CheckpointLoader& loader);
  const Program& chain() const { return chain_; }
  // Null if the chain does not tell.
  const std::vector<Signature>* operator[](size_t version);
  // "the version after 2-scale.yaml"
  std::string name_of(size_t version) const;

 private:
  void find_from_like(size_t step);
  void find_by_planning(size_t version);

  const Program& chain_;
  Job job_;
  CheckpointLoader& loader_;
  std::map<size_t, std::optional<std::vector<Signature>>> known_;
};

// Where a checkpoint stands in a chain.
struct Position {
  size_t version = 0;
  Stamp stamp{};  // Its own, with the steps that it has, as they are now.
  // For one that has the steps that the job runs to: how it differs from that version.
  Diagnostics differences{};
};

// The one place that decides where the job's sources stand. It fills in the report's position, and
// warns of steps that were skipped. Throws a FatalError for what it would have to guess.
Position locate(Versions& versions, const Job& job, CheckpointLoader& loader, Report& report);

struct CompiledPlan {
  Plan plan;
  OutputOptions options;
  std::vector<Code> allowed{};  // Warnings that are not to be given.

  // What the plan depends on.
  std::vector<std::string> steps{};
  std::vector<Signature> origins{};
  ValuesRead values_read{};
};

// Plans from headers alone, and fills in the report. Empty if that has errors. Throws a FatalError
// for what leaves nothing to plan, such as an absent file.
std::optional<CompiledPlan> compile_program(const Program& program, const Job& given,
                                            CheckpointLoader& loader, Report& report);

}  // namespace regraft
