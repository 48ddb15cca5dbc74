#include "frontends/driver/live_migration.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/plain_data.h"
#include "engine/execute/run.h"
#include "engine/plan/substitute.h"

namespace regraft {
namespace {

class LiveSink : public Sink {
 public:
  explicit LiveSink(const FillTargets& targets) : targets_(targets) {}

  void write(TensorId tensor, int64_t offset_bytes, std::span<const std::byte> bytes) override {
    const auto found = targets_.find(tensor);
    if (found == targets_.end()) return;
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
  const FillTargets& targets_;
  std::atomic<bool> has_written_ = false;
};

// Whether values can overflow, or differ where they must agree.
bool may_have_findings(Expr value) {
  return std::ranges::any_of(reachable({value}), [](Expr node) {
    if (is<op::Cast>(node)) return !holds_exactly(node->dtype, inputs(node).front()->dtype);
    return !is<op::Read>(node) && !only_moves_data(node);
  });
}

// Stretches of memory, to ask whether a tensor touches any.
class Footprint {
 public:
  Footprint(const std::vector<TensorId>& tensors, const FillTargets& targets) {
    for (const TensorId tensor : tensors) {
      for (const LiveTensor& place : targets.at(tensor)) {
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

Request inside_a_program(Request request) {
  request.execution.cap_covers_process = false;
  return request;
}

}  // namespace

LiveMigration::LiveMigration(Request request) : Migration(inside_a_program(std::move(request))) {
  if (std::holds_alternative<ModelOutput>(request_.output) && report().ok()) check_live_values();
}

LiveSource* LiveMigration::live_source_of(Expr node) const {
  const auto* read = std::get_if<op::Read>(&node->op);
  return read ? dynamic_cast<LiveSource*>(loader_.sources()[read->source.index]) : nullptr;
}

void LiveMigration::check_live_values() {
  const Plan& plan = compiled_->plan;
  const auto is_on_meta = [&](Expr read) {
    const LiveSource* source = live_source_of(read);
    return source && source->checkpoint().has_data &&
           !source->tensor(std::get<op::Read>(read->op).tensor).has_values();
  };
  for (const Weight& weight : weights(weights_node())) {
    if (!weight.tensor) continue;
    const PlannedTensor& planned = plan.tensors[*weight.tensor];
    if (std::ranges::none_of(reads_of(planned.value), is_on_meta)) continue;
    record({{Severity::error, Code::bad_input,
             weight.name + " takes its value from a tensor on the meta device, which has none",
             planned.span, weight.name, "choose an initializer, or build that part on a device"}});
  }
}

std::string LiveMigration::entries_json() const {
  const std::vector<CheckpointRow>& rows = report().checkpoints;
  const auto row = std::ranges::find(rows, "source", &CheckpointRow::role);
  if (row == rows.end() || row->entry.empty()) return "{}";
  for (const Source* source : loader_.sources()) {
    const Checkpoint& checkpoint = source->checkpoint();
    if (checkpoint.path.string() != row->path) continue;
    Json entries = plain_entries(
        checkpoint, {row->entry, find_entry(checkpoint, row->entry).value_or(checkpoint.root)});
    // What the steps drop is still of use to a program that loads.
    if (compiled_ && request_.model() && report().position)
      entries.update(plain_entries(output(), {"", weights_node()}));
    if (compiled_ && stamp_entry(checkpoint)) entries[kStampKey] = stamp_json(output().stamp);
    if (entries.is_object()) return dump_json(entries);
  }
  return "{}";
}

ValueId LiveMigration::weights_node() const {
  return find_entry(output(), output().weights_entry.value()).value();
}

std::optional<ValueId> LiveMigration::optimizer() const {
  const OutputOptions& options = compiled_->options;
  return options.live_optimizer
             ? std::optional(options.rewritten_files.at(*options.live_optimizer).root)
             : std::nullopt;
}

FillTargets LiveMigration::model_tensors() const {
  const auto& model = dynamic_cast<const LiveSource&>(*std::get<1>(request_.target.value()));
  std::unordered_map<std::string, TensorId> ids;
  const LoadedCheckpoint loaded = load_weights({&model.checkpoint()}, {});
  for (const Weight& own : loaded.weights.items) {
    if (own.tensor) ids.emplace(own.name, *own.tensor);
  }
  FillTargets targets;
  std::unordered_set<TensorId> taken;  // A tied tensor is filled once.
  for (const Weight& weight : weights(weights_node())) {
    const auto found = ids.find(weight.name);
    if (!weight.tensor || found == ids.end() || !taken.insert(found->second).second) continue;
    targets[*weight.tensor].push_back(model.tensor(found->second));
  }
  return targets;
}

// A tensor that keeps its own value needs no writing.
std::vector<TensorId> LiveMigration::tensors_to_write(const FillTargets& targets) const {
  std::vector<TensorId> tensors;
  for (const auto& [tensor, its_targets] : targets) {
    const Expr value = compiled_->plan.tensors.at(tensor).value;
    const LiveSource* source = live_source_of(value);
    bool is_there = true;
    for (const LiveTensor& place : its_targets) {
      if (place.dtype != value->dtype || place.shape != value->shape || !place.has_values()) {
        throw BadInput(fmt::format("{} has no place of its dtype and shape to go to",
                                   compiled_->plan.tensors[tensor].name));
      }
      is_there &= source && source->tensor(std::get<op::Read>(value->op).tensor).is_same_as(place);
    }
    if (!is_there) tensors.push_back(tensor);
  }
  return tensors;
}

void LiveMigration::snapshot_overwritten(const std::vector<TensorId>& tensors,
                                         const FillTargets& targets) {
  const Footprint written(tensors, targets);
  std::vector<Expr> values;
  values.reserve(tensors.size());
  for (const TensorId id : tensors) values.push_back(compiled_->plan.tensors[id].value);
  for (const Expr node : reachable(values)) {
    LiveSource* source = live_source_of(node);
    if (!source) continue;
    const TensorId id = std::get<op::Read>(node->op).tensor;
    if (written.touches(source->tensor(id))) source->snapshot(id);
  }
}

void LiveMigration::fill(const FillTargets& targets) {
  const Plan& plan = compiled_->plan;
  const Sources sources = loader_.sources();
  const FillTargets nowhere;
  LiveSink rehearsal(nowhere);
  LiveSink sink(targets);
  Diagnostics failures;
  try {
    attempt<Error>(failures, [&] {
      const std::vector<TensorId> tensors = tensors_to_write(targets);
      std::vector<TensorId> doubtful = tensors;
      std::erase_if(doubtful,
                    [&](TensorId id) { return !may_have_findings(plan.tensors[id].value); });
      if (!record(Run(plan, sources, doubtful, request_.execution).execute(rehearsal))) return;
      snapshot_overwritten(tensors, targets);
      Run(plan, sources, tensors, request_.execution).execute(sink);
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
  record(std::move(failures));
}

}  // namespace regraft
