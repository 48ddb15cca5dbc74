#pragma once

#include "rules/apply/apply.h"

namespace regraft {

// The quantized weights of a recipe's source, from before its rules to after them.
class QuantizedRun {
 public:
  // Gives the working set, which holds just the origins, its roles.
  QuantizedRun(Compilation& compilation, const OpenedRecipe& recipe, Workspace& workspace,
               const std::vector<SourceTensor>& origins);

  // Once no quantized weight is left, the scales of activations go too.
  void drop_run_time_scales();
  // Reports codes that the rules have spoilt, and adds the plain view.
  void finish(MigratedWeights& result);

 private:
  const QuantizationConfig& config_of(const SourcePart& part);
  MigratedWeights plain_view(const MigratedWeights& result, const std::vector<HeldWeight>& weights);

  Compilation& compilation_;
  const OpenedRecipe& recipe_;
  Workspace& workspace_;
  std::map<const SourcePart*, QuantizationConfig> configs_;
  std::optional<Json> config_;
  Json table_ = Json::object();              // The source's own.
  std::vector<const StoredWeight*> owners_;  // By origin.
};

}  // namespace regraft
