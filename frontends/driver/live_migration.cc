#include "frontends/driver/live_migration.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/plain_data.h"
#include "engine/execute/run.h"
#include "engine/plan/substitute.h"
#include "frontends/driver/file_loader.h"
#include "rules/follow/live_optimizer.h"
#include "rules/history/program.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// Nothing can be beside these, so no config or side file is taken for theirs.
constexpr const char* kLiveSourcePath = "/dev/null/source";
constexpr const char* kLiveTargetPath = "/dev/null/target";

class LiveSink : public Sink {
 public:
  explicit LiveSink(const FillTargets& places) : places_(places) {}

  void write(TensorId tensor, int64_t offset_bytes, std::span<const std::byte> bytes) override {
    const auto found = places_.find(tensor);
    if (found == places_.end()) return;
    has_written_ = true;
    for (const LiveTensor& place : found->second) {
      const int64_t width = size_bytes(place.dtype);
      const std::byte* values = bytes.data();
      for (const Box& box :
           boxes_of_run(place.shape, offset_bytes / width, std::ssize(bytes) / width)) {
        place.write(box, values);
        values += element_count(box.size) * width;
      }
    }
  }

  bool has_written() const { return has_written_; }

 private:
  const FillTargets& places_;
  std::atomic<bool> has_written_ = false;
};

// Whether values can overflow, or differ where they must agree.
bool may_have_findings(Expr value) {
  return std::ranges::any_of(reachable({value}), [](Expr node) {
    if (is<op::Cast>(node)) return !holds_exactly(node->dtype, inputs(node).front()->dtype);
    return !is<op::Read>(node) && !is<op::View>(node) && !is<op::Reshape>(node) &&
           !is<op::Gather>(node) && !is<op::Concat>(node);
  });
}

// Stretches of memory, to ask whether a tensor touches any.
class Footprint {
 public:
  Footprint(const std::vector<TensorId>& tensors, const FillTargets& places) {
    for (const TensorId tensor : tensors) {
      for (const LiveTensor& place : places.at(tensor)) {
        const std::byte*& end = ends_[place.data];
        end = std::max(end, place.end(), std::less());
      }
    }
    const std::byte* furthest = nullptr;
    for (auto& [start, end] : ends_) end = furthest = std::max(furthest, end, std::less());
  }

  bool touches(const LiveTensor& tensor) const {
    const auto beyond = ends_.lower_bound(tensor.end());
    return beyond != ends_.begin() &&
           std::less<const void*>()(tensor.data, std::prev(beyond)->second);
  }

 private:
  // By start: the furthest end of those that start there or earlier.
  std::map<const std::byte*, const std::byte*> ends_;
};

}  // namespace

LiveMigration::LiveMigration(LiveRequest live) {
  Request& request = live.request;
  request.execution.cap_covers_process = false;
  execution_ = request.execution;
  HeldSources held;
  const auto hold = [&](const char* path, std::unique_ptr<LiveSource> source) {
    live_.push_back(source.get());
    return held.emplace_back(path, std::move(source)).first;
  };
  if (live.source) request.sources = {hold(kLiveSourcePath, std::move(live.source))};
  if (live.target) request.target = hold(kLiveTargetPath, std::move(live.target));
  const bool fills_model = live.output != LiveRequest::Output::files;
  if (fills_model) {
    request.format =
        live.output == LiveRequest::Output::model ? kLiveModel : kLiveModelAndOptimizer;
  }
  migration_.emplace(std::move(request), std::move(held));
  if (fills_model && report().ok()) check_live_values();
}

// Held sources come first on the shelf.
LiveSource* LiveMigration::live_source_of(Expr node) const {
  const auto* read = std::get_if<op::Read>(&node->op);
  return read && read->source < std::ssize(live_) ? live_[read->source] : nullptr;
}

void LiveMigration::check_live_values() {
  const Plan& plan = migration_->compiled()->plan;
  const auto is_on_meta = [&](Expr read) {
    const LiveSource* source = live_source_of(read);
    return source && source->checkpoint().has_data &&
           !source->tensor(std::get<op::Read>(read->op).tensor).has_values();
  };
  for (const Weight& weight : weights()) {
    if (!weight.tensor) continue;
    const PlannedTensor& planned = plan.tensors[*weight.tensor];
    if (std::ranges::none_of(reads_of(planned.value), is_on_meta)) continue;
    record({Severity::error, Code::bad_input,
            weight.name + " takes its value from a tensor on the meta device, which has none",
            planned.span, weight.name, "choose an initializer, or build that part on a device"});
  }
}

std::string LiveMigration::entries_json() const {
  const std::vector<CheckpointRow>& rows = report().checkpoints;
  const auto row = std::ranges::find(rows, "source", &CheckpointRow::role);
  if (row == rows.end() || row->entry.empty()) return "{}";
  for (const Source* source : migration_->loader().sources()) {
    const Checkpoint& checkpoint = source->checkpoint();
    if (checkpoint.path != row->path) continue;
    const Json entries = plain_entries(
        checkpoint, {row->entry, find_entry(checkpoint, row->entry).value_or(checkpoint.root)});
    if (entries.is_object()) return dump_json(entries);
  }
  return "{}";
}

const Checkpoint& LiveMigration::output() const { return migration_->compiled()->plan.output; }

std::vector<Weight> LiveMigration::weights() const {
  return load_weights({&output()}, {}).weights.items;
}

std::optional<ValueId> LiveMigration::optimizer() const {
  const auto& torch_files = migration_->compiled()->options.torch_files;
  const auto found = torch_files.find(kOptimizerFile);
  return found == torch_files.end() ? std::nullopt : std::optional(found->second);
}

// A tensor that keeps its own value needs no writing.
std::vector<TensorId> LiveMigration::tensors_to_write(const FillTargets& places) const {
  std::vector<TensorId> tensors;
  for (const auto& [tensor, its_places] : places) {
    const Expr value = migration_->compiled()->plan.tensors.at(tensor).value;
    const LiveSource* source = live_source_of(value);
    bool is_there = true;
    for (const LiveTensor& place : its_places) {
      if (place.dtype != value->dtype || place.shape != value->shape || !place.has_values()) {
        throw BadInput(fmt::format("{} has no place of its dtype and shape to go to",
                                   migration_->compiled()->plan.tensors[tensor].name));
      }
      is_there &= source && source->tensor(std::get<op::Read>(value->op).tensor).is_same_as(place);
    }
    if (!is_there) tensors.push_back(tensor);
  }
  return tensors;
}

void LiveMigration::snapshot_overwritten(const std::vector<TensorId>& tensors,
                                         const FillTargets& places) {
  const Footprint written(tensors, places);
  std::vector<Expr> values;
  values.reserve(tensors.size());
  for (const TensorId id : tensors)
    values.push_back(migration_->compiled()->plan.tensors[id].value);
  for (const Expr node : reachable(values)) {
    LiveSource* source = live_source_of(node);
    if (!source) continue;
    const TensorId id = std::get<op::Read>(node->op).tensor;
    if (written.touches(source->tensor(id))) source->snapshot(id);
  }
}

void LiveMigration::fill(const FillTargets& places) {
  const Plan& plan = migration_->compiled()->plan;
  const Sources sources = migration_->loader().sources();
  const FillTargets nowhere;
  LiveSink rehearsal(nowhere);
  LiveSink sink(places);
  Diagnostics failures;
  try {
    attempt(failures, [&] {
      const std::vector<TensorId> tensors = tensors_to_write(places);
      std::vector<TensorId> doubtful = tensors;
      std::erase_if(doubtful,
                    [&](TensorId id) { return !may_have_findings(plan.tensors[id].value); });
      if (!migration_->record(Run(plan, sources, doubtful, execution_).execute(rehearsal))) return;
      snapshot_overwritten(tensors, places);
      Run(plan, sources, tensors, execution_).execute(sink);
    });
  } catch (...) {
    is_partly_filled_ = sink.has_written();
    throw;
  }
  if (failures.empty()) return;
  is_partly_filled_ = sink.has_written();
  failures.front().message += is_partly_filled_
                                  ? "; the model is partly filled, so load it again before use"
                                  : "; the model is untouched";
  migration_->record(std::move(failures));
}

}  // namespace regraft
