#include "frontends/driver/live_migration.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "engine/core/errors.h"
#include "engine/execute/run.h"
#include "engine/plan/substitute.h"
#include "engine/report/fold.h"

namespace regraft {
namespace {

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
FillTargets LiveMigration::targets_to_write(FillTargets targets) const {
  std::erase_if(targets, [&](const FillTargets::value_type& entry) {
    const PlannedTensor& planned = compiled_->plan.tensors.at(entry.first);
    const Expr value = planned.value;
    const LiveSource* source = live_source_of(value);
    bool is_there = true;
    for (const LiveTensor& place : entry.second) {
      if (place.dtype != value->dtype || place.whole_shape() != value->shape || !place.has_values())
        throw BadInput(planned.name + " has no place of its dtype and shape to go to");
      is_there &= source && source->tensor(std::get<op::Read>(value->op).tensor).is_same_as(place);
    }
    return is_there;
  });
  return targets;
}

// Whether values can overflow, differ where they must agree, or lie on another rank.
bool LiveMigration::may_fail(Expr value) const {
  return std::ranges::any_of(reachable({value}), [&](Expr node) {
    if (is<op::Cast>(node)) return !holds_exactly(node->dtype, inputs(node).front()->dtype);
    if (const LiveSource* source = live_source_of(node))
      return source->tensor(std::get<op::Read>(node->op).tensor).shard.has_value();
    return is<op::Lookup>(node) || (!is<op::Read>(node) && !only_moves_data(node));
  });
}

Diagnostics LiveMigration::run(const FillTargets& targets, Sink& sink) const {
  return Run(compiled_->plan, loader_.sources(), parts_of(targets), request_.execution)
      .execute(sink);
}

bool LiveMigration::rehearse(FillTargets targets) {
  std::erase_if(targets, [&](const auto& entry) {
    return !may_fail(compiled_->plan.tensors[entry.first].value);
  });
  LiveSink nowhere(targets);
  return record(run(targets, nowhere));
}

void LiveMigration::snapshot_overwritten(const FillTargets& targets, const Footprint& written) {
  std::vector<Expr> values;
  values.reserve(targets.size());
  for (const auto& [id, places] : targets) values.push_back(compiled_->plan.tensors[id].value);
  for (const Expr node : reachable(values)) {
    LiveSource* source = live_source_of(node);
    if (!source) continue;
    const TensorId id = std::get<op::Read>(node->op).tensor;
    if (written.touches(source->tensor(id))) source->snapshot(id);
  }
}

// Where tensors share memory, one may have overwritten another.
void LiveMigration::check_overlapping(FillTargets targets, const Footprint& written) const {
  std::erase_if(targets, [&](const auto& entry) {
    return std::ranges::none_of(entry.second,
                                [&](const LiveTensor& place) { return written.overlaps(place); });
  });
  ComparingSink sink(targets);
  run(targets, sink);
  if (sink.differing().empty()) return;
  // Which of them lost depends on timing, so name all that share that one's memory.
  const Footprint lost({*targets.find(*sink.differing().begin())});
  std::vector<std::string> names;
  for (const auto& [id, places] : targets) {
    if (std::ranges::any_of(places, [&](const LiveTensor& place) { return lost.touches(place); }))
      names.push_back(compiled_->plan.tensors[id].name);
  }
  throw FatalError(
      Code::not_equal,
      fmt::format("the model has {} in overlapping memory, and the values for it disagree",
                  folded_names(names, 3)),
      "give each tensor memory of its own with clone(), or make the values agree");
}

void LiveMigration::fill(FillTargets targets) {
  Diagnostics failures;
  attempt<Error>(failures, [&] {
    targets = targets_to_write(std::move(targets));
    if (!rehearse(targets)) return;
    const Footprint written(targets);
    snapshot_overwritten(targets, written);
    FillingSink sink(targets, written);
    try {
      run(targets, sink);
      check_overlapping(targets, written);
    } catch (...) {
      is_partly_filled_ = sink.has_written();
      throw;
    }
  });
  if (failures.empty()) return;
  failures.front().message += is_partly_filled_
                                  ? "; the model is partly filled, so load it again before use"
                                  : "; the model is untouched";
  record(std::move(failures));
}

}  // namespace regraft
