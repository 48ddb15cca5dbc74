#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/weights.h"
#include "frontends/driver/live_source.h"
#include "frontends/driver/migration.h"

namespace regraft {

// Where each of the output's tensors goes. One may have several places, or none.
using FillTargets = std::map<TensorId, std::vector<LiveTensor>>;

struct LiveRequest {
  enum class Output : uint8_t { files, model, model_and_optimizer };

  Request request;
  Output output = Output::files;
  std::unique_ptr<LiveSource> source{};  // In the place of the request's, if set.
  std::unique_ptr<LiveSource> target{};
};

// A migration inside another program: its source, its target and its output may be in memory.
class LiveMigration {
 public:
  explicit LiveMigration(LiveRequest live);

  const Report& report() const { return migration_->report(); }
  void record(Diagnostic diagnostic) { migration_->record({std::move(diagnostic)}); }
  // The source's plain entries, as a JSON object.
  std::string entries_json() const;

  void write_files() { migration_->apply(); }

  // These need a report that is ok.
  const Checkpoint& output() const;
  std::vector<Weight> weights() const;
  // Its state dict, with `param_names`. Empty if none was asked for, or there was no source.
  std::optional<ValueId> optimizer() const;
  // All that values can get wrong is found before the first write. Only a damaged source or an
  // outside failure can stop it later, and then the report says that the model is partly filled.
  void fill(const FillTargets& places);
  bool is_partly_filled() const { return is_partly_filled_; }

 private:
  LiveSource* live_source_of(Expr node) const;
  void check_live_values();
  std::vector<TensorId> tensors_to_write(const FillTargets& places) const;
  void snapshot_overwritten(const std::vector<TensorId>& tensors, const FillTargets& places);

  ExecuteOptions execution_;
  std::vector<LiveSource*> live_;
  std::optional<Migration> migration_;
  bool is_partly_filled_ = false;
};

}  // namespace regraft
