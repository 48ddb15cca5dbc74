
#include <algorithm>

#include "engine/plan/inverse.h"
#include "rules/apply/apply.h"

namespace regraft {
namespace {

OriginRow origin_row(const SourceTensor& origin, bool is_partial) {
  if (!origin.value) return {origin.name};
  return {origin.name, origin.value->dtype, origin.value->shape, is_partial};
}

Status status_of(const Tensor& tensor, const std::vector<int>& from,
                 const MigratedWeights& result) {
  if (from.empty()) return Status::initialized;
  const auto has_its_bits = [&](int index) {
    const SourceTensor& origin = result.origins[index];
    return origin.value == tensor.value && !origin.is_average;
  };
  if (tensor.failed || !std::ranges::all_of(from, has_its_bits)) return Status::changed;
  const auto has_its_name = [&](int index) { return result.origins[index].name == tensor.name; };
  return std::ranges::any_of(from, has_its_name) ? Status::kept : Status::renamed;
}

std::vector<StepRow> step_rows(const Lineage& lineage) {
  std::vector<StepRow> rows;
  rows.reserve(lineage.changes.size());
  for (const Change* change : lineage.changes) {
    if (!change->value) continue;
    rows.push_back({change->span, std::string(change->action), change->note, change->name,
                    change->value->dtype, change->value->shape});
  }
  return rows;
}

// An origin that no action dropped was left out by the last that touched it, as an average of
// integers leaves all but the first.
void list_dropped(const MigratedWeights& result, const std::vector<bool>& is_reached,
                  Report& report) {
  std::vector<DroppedRow> causes(result.origins.size());
  for (const Tensor& tensor : result.tensors) {
    if (tensor.lineage.changes.empty()) continue;
    const Change& last = *tensor.lineage.changes.back();
    for (const int origin : tensor.lineage.origin_list()) {
      if (!is_reached[origin]) causes[origin] = {{}, last.span, std::string(last.action)};
    }
  }
  for (const Drop& drop : result.drops) {
    for (const int origin : drop.lineage.origin_list()) {
      if (!is_reached[origin])
        causes[origin] = {{}, drop.span, std::string(drop.action), drop.note};
    }
  }
  for (size_t i = 0; i < causes.size(); ++i) {
    // A tensor with no cause was lost to an error, which has been reported.
    if (is_reached[i] || causes[i].action.empty()) continue;
    causes[i].tensor = origin_row(result.origins[i], false);
    report.dropped.push_back(std::move(causes[i]));
  }
}

}  // namespace

void summarize_result(const MigratedWeights& result, Report& report) {
  const Provenance provenance(result);
  const ReadMap whole = wholly_used_reads(values_of(result.tensors));
  std::vector<bool> is_reached(result.origins.size());
  std::unordered_map<uint64_t, const Tensor*> first_names(result.tensors.size());
  report.tensors.reserve(result.tensors.size());
  for (const Tensor& tensor : result.tensors) {
    const std::vector<int> from = provenance.origins_in(tensor);
    for (const int origin : from) is_reached[origin] = true;
    if (!tensor.value) continue;
    TensorRow& row = report.tensors.emplace_back(TensorRow{
        tensor.name, tensor.value->dtype, tensor.value->shape, status_of(tensor, from, result)});
    for (const int index : from) {
      const SourceTensor& origin = result.origins[index];
      const bool is_partial = origin.value && !tensor.failed && !whole.contains(origin.value) &&
                              element_count(origin.value->shape) > 0;
      row.from.push_back(origin_row(origin, is_partial));
    }
    row.steps = step_rows(tensor.lineage);
    const Tensor* first = first_names.try_emplace(tensor.tie(), &tensor).first->second;
    if (first != &tensor) row.tied_to = first->name;
  }
  list_dropped(result, is_reached, report);
  report.copied_share = copied_share(result);
  report.planned = true;
}

}  // namespace regraft
