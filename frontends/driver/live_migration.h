#pragma once

#include "frontends/driver/live_sink.h"
#include "frontends/driver/migration.h"

namespace regraft {

// A migration inside another program: its source, its target and its output may be in memory.
class LiveMigration : public Migration {
 public:
  explicit LiveMigration(Request request);

  // The source's plain entries, as a JSON object. For a model, a chain's steps have edited them. A
  // stamp among them is the result's.
  std::string entries_json() const;

  // The rest needs a report that is ok.
  const Checkpoint& output() const { return compiled_->plan.output; }
  ValueId weights_node() const;
  std::vector<Weight> weights(ValueId state_dict) const {
    return items_as_weights(output(), state_dict).value();
  }
  // The copy of the weights that was followed. Empty if none was asked for, or there was no source.
  std::optional<ValueId> ema() const { return compiled_->options.live_ema; }
  // Its state dict, with `param_names`. Empty if none was asked for, or there was no source.
  std::optional<ValueId> optimizer() const;
  // Where each weight goes in the live target: to the tensor of its name.
  FillTargets model_tensors() const;
  // All that values can get wrong is found before the first write. Only a damaged source, an
  // outside failure or tensors that overwrite each other can stop it later, and then the report
  // says that the model is partly filled.
  void fill(FillTargets targets);
  bool is_partly_filled() const { return is_partly_filled_; }

 private:
  LiveSource* live_source_of(Expr node) const;
  void check_live_values();
  FillTargets targets_to_write(FillTargets targets) const;
  bool may_fail(Expr value) const;
  Diagnostics run(const FillTargets& targets, Sink& sink) const;
  bool rehearse(FillTargets targets);
  void snapshot_overwritten(const FillTargets& targets, const Footprint& written);
  void check_overlapping(FillTargets targets, const Footprint& written) const;

  bool is_partly_filled_ = false;
};

}  // namespace regraft
