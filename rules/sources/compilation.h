#pragma once

#include <map>
#include <vector>

#include "engine/report/report.h"
#include "rules/actions/workspace.h"
#include "rules/sources/job.h"
#include "rules/syntax/operand.h"

namespace regraft {

// What all the steps of one compilation share.
struct Compilation {
  const Job& job;
  CheckpointLoader& loader;
  Report& report;
  Arena& arena;

  // Rules see an average of files, or the result of a chain's earlier steps, as a checkpoint of its
  // own under a negative source. These are its tensors' values, by TensorId.
  std::map<int, std::vector<Expr>> intermediates{};

  // What the recipes have read of configs and entries, by the recipe's name.
  std::map<std::string, ValuesRead> values_read{};

  int add_intermediate(std::vector<Expr> values);
  // With the reads of made checkpoints replaced by their values, but for those of `kept`.
  std::vector<Expr> resolved(std::vector<Expr> values, int kept = 0);
};

}  // namespace regraft
