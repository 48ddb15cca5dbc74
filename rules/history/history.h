#pragma once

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
};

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
std::optional<CompiledPlan> compile_program(const Program& program, const Job& job,
                                            CheckpointLoader& loader, Report& report);

}  // namespace regraft
