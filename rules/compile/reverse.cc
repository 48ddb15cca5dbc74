#include "rules/compile/reverse.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/plan/inverse.h"
#include "engine/plan/substitute.h"
#include "rules/compile/losses.h"
#include "rules/compile/run_rules.h"
#include "rules/syntax/reject.h"
#include "rules/syntax/sections.h"

namespace regraft {
namespace {

// What a recipe with no `output` has.
Arguments plain_output() {
  Diagnostics none;
  return {Yaml(), "output", output_keys(), "", none};
}

Loaded open_written(Compilation& compilation, const Stage& writer) {
  const std::vector<Path>& sources = compilation.job.sources;
  if (sources.size() != 1) reject("give one checkpoint as SOURCE", "", {}, Code::usage);
  Loaded loaded = load(compilation.shelf.open(sources[0]), writer.written_entries(), sources[0]);
  compilation.report.checkpoints.push_back(loaded.row("source"));
  return loaded;
}

// Makes the old weights of the new ones.
class Inversion {
 public:
  Inversion(Compilation& compilation, const Sequence& forward, const Result& planned,
            const Loaded* spare)
      : compilation_(compilation),
        graph_(compilation.arena.graph),
        forward_(forward),
        planned_(planned),
        spare_(spare) {
    for (const Loss& loss : find_losses(planned, forward, SIZE_MAX))
      losses_.emplace(loss.origin, loss);
    for (const Tensor& tensor : planned.tensors) {
      for (const int origin : tensor.lineage.origin_list()) uses_.try_emplace(origin, &tensor);
    }
    for (size_t i = 0; spare && i < spare->weights.items.size(); ++i) {
      spares_.emplace(spare->weights.items[i].name, &spare->weights.items[i]);
    }
  }

  Result operator()(std::vector<Origin> origins, Diagnostics& diagnostics) const {
    Result result{.origins = std::move(origins),
                  .has_order = forward_.stages().front().source().has_order};
    Known known;
    for (int i = 0; i < std::ssize(result.origins); ++i) {
      known.by_name.emplace(result.origins[i].name, i);
      known.by_value.emplace(result.origins[i].value, i);
    }
    std::vector<Expr> planned_values;
    std::vector<Expr> actual_values;
    for (const Tensor& tensor : planned_.tensors) {
      const auto found = known.by_name.find(tensor.name);
      if (found == known.by_name.end()) continue;
      result.drops.push_back({lineage_of(found->second), tensor.last_span(), "reverse",
                              "the source had no such tensor"});
      if (!tensor.value || !result.origins[found->second].value) continue;
      planned_values.push_back(tensor.value);
      actual_values.push_back(result.origins[found->second].value);
    }
    known.rebuilt = invert(graph_, planned_values, actual_values);
    for (int i = 0; i < std::ssize(planned_.origins); ++i) {
      if (planned_.origins[i].is_input) continue;
      result.model_order.push_back(result.tensors.size());
      result.tensors.push_back(restore(i, known, result, diagnostics));
    }
    return result;
  }

 private:
  struct Known {
    std::unordered_map<std::string_view, int> by_name;
    std::unordered_map<Expr, int> by_value;
    ReadMap rebuilt;
  };

  Tensor restore(int index, const Known& known, const Result& result,
                 Diagnostics& diagnostics) const {
    const Origin& old = planned_.origins[index];
    Tensor tensor{.name = old.name,
                  .identity = static_cast<uint64_t>(old.value ? old.value->id : 0),
                  .buffer = old.buffer};
    const auto use = uses_.find(index);
    const auto direct =
        use == uses_.end() ? known.by_name.end() : known.by_name.find(use->second->name);
    const auto loss = losses_.find(index);
    if (loss == losses_.end() && known.rebuilt.contains(old.value)) {
      tensor.value = known.rebuilt.at(old.value);
    } else if (old.value && element_count(old.value->shape) == 0) {
      tensor.value =
          graph_.constant(int64_t{0}, old.value->shape,
                          old.value->dtype == DType::any_float ? DType::float32 : old.value->dtype);
    } else if (!old.value && direct != known.by_name.end()) {
      tensor.extra = result.origins[direct->second].node;
    } else {
      take_spare(
          tensor, old,
          loss == losses_.end() ? Loss{index, {}, "its parts differ in dtype"} : loss->second,
          diagnostics);
      return tensor;
    }
    tensor.lineage =
        lineage_for(tensor, known, direct == known.by_name.end() ? -1 : direct->second, result);
    if (use != uses_.end()) record_undoing(tensor, use->second->lineage);
    return tensor;
  }

  // Of tied names, the one that the tensor became is its origin.
  static Lineage lineage_for(const Tensor& tensor, const Known& known, int direct,
                             const Result& result) {
    if (!tensor.value) return lineage_of(direct);
    std::vector<int> origins;
    for (const Expr read : reads_of(tensor.value)) {
      origins.push_back(
          direct >= 0 && result.origins[direct].value == read ? direct : known.by_value.at(read));
    }
    std::ranges::sort(origins);
    return {.origins = std::make_shared<const std::vector<int>>(std::move(origins))};
  }

  void record_undoing(Tensor& tensor, const Lineage& forward) const {
    for (auto change = forward.changes.rbegin(); change != forward.changes.rend(); ++change) {
      record(tensor, (*change)->span, (*change)->action, "undone");
    }
  }

  void record(Tensor& tensor, const Span& span, std::string_view action, std::string note) const {
    std::deque<Change>& changes = compilation_.arena.changes;
    changes.push_back({span, action, std::move(note), tensor.name, tensor.value});
    tensor.lineage.changes.push_back(&changes.back());
  }

  void take_spare(Tensor& tensor, const Origin& old, const Loss& loss,
                  Diagnostics& diagnostics) const {
    const auto spare = spares_.find(old.name);
    const std::optional<TensorId> id =
        spare == spares_.end() ? std::nullopt : spare->second->tensor;
    const Expr value = id ? spare_->read(graph_, *id) : nullptr;
    if (value && old.value && value->shape == old.value->shape) {
      tensor.value = value;
      record(tensor, loss.span, "initialize", "the target's value, since " + loss.reason);
      return;
    }
    tensor.value = old.value;
    tensor.failed = true;
    diagnostics.push_back(
        {.code = Code::irreversible,
         .message = fmt::format("{} cannot be rebuilt: {}", old.name, loss.reason),
         .span = loss.span,
         .tensor = old.name,
         .help = "give an old checkpoint with --target, to take it from"});
  }

  Compilation& compilation_;
  Graph& graph_;
  const Sequence& forward_;
  const Result& planned_;
  const Loaded* spare_;
  std::unordered_map<int, Loss> losses_;
  std::unordered_map<int, const Tensor*> uses_;  // The first output of each origin.
  std::unordered_map<std::string_view, const Weight*> spares_;
};

// A folder stores one name of a tie, so the other may be absent.
Diagnostics hold_against_plan(const Loaded& source, const Result& planned, const Span& span) {
  const std::vector<Signature> actual = signatures_of(source);
  std::unordered_set<std::string_view> present;
  for (const Signature& each : actual) present.insert(each.name);
  std::unordered_set<uint64_t> stored;
  for (const Tensor& tensor : planned.tensors) {
    if (tensor.value && present.contains(tensor.name)) stored.insert(tensor.tie());
  }
  std::vector<Signature> expected;
  for (const Tensor& tensor : planned.tensors) {
    if (!tensor.value || (!present.contains(tensor.name) && stored.contains(tensor.tie())))
      continue;
    expected.push_back({tensor.name, {tensor.value->dtype, tensor.value->shape}});
  }
  return compare_signatures(actual, expected,
                            {.actual = source.checkpoint->path,
                             .expected = "the recipe's result",
                             .span = span,
                             .ignores_wrappers = false});
}

void take_order(Loaded& source, const Result& planned) {
  std::unordered_map<std::string_view, size_t> places;
  for (const size_t index : planned.model_order)
    places.emplace(planned.tensors[index].name, places.size());
  std::ranges::stable_sort(source.weights.items, {}, [&](const Weight& weight) {
    return places.contains(weight.name) ? places.at(weight.name) : SIZE_MAX;
  });
  source.has_order = planned.has_order;
}

}  // namespace

Outcome run_backwards(Compilation& compilation, Recipes recipes) {
  const Job& job = compilation.job;
  Report& report = compilation.report;
  const Span& like = recipes.front()->source.span("like");
  if (!recipes.front()->source.has("like")) {
    reject("--reverse needs `source.like`, to know what to go back to",
           "describe an old checkpoint with `migrate describe`, and name that there", like,
           Code::usage);
  }
  Job forward_job = job;
  forward_job.target.reset();
  forward_job.dry_run = forward_job.again = true;
  Report forward_report;
  Compilation planning{forward_job, compilation.shelf, forward_report, compilation.arena};
  Sequence forward(planning, recipes, {});
  std::ranges::copy_if(forward_report.diagnostics, std::back_inserter(report.diagnostics),
                       [](const Diagnostic& each) { return each.severity == Severity::error; });
  if (has_errors(report.diagnostics)) return {};

  const Result& planned = forward.outcome().result;
  const Stage& first = forward.stages().front();
  Loaded source = open_written(compilation, forward.stages().back());
  report.diagnostics = hold_against_plan(source, planned, like);
  if (has_errors(report.diagnostics)) return {};
  if (!source.has_order) take_order(source, planned);
  std::optional<Loaded> spare;
  if (job.target) {
    spare = load(compilation.shelf.open(*job.target), first.weight_entries(), *job.target);
    report.checkpoints.push_back(spare->row("target"));
  }

  const Inversion inversion(compilation, forward, planned, spare ? &*spare : nullptr);
  const Arguments output = plain_output();
  const Scope no_names;
  const Args keys(output, no_names);
  const Loaded& old = first.source();
  Assembly assembly{
      .source = source, .target = &old, .keys = keys, .transform = std::cref(inversion)};
  if (!old.checkpoint->weights_stand_alone && old.weights.entry != "/")
    assembly.weights_entry = old.weights.entry;
  for (const Stage& stage : forward.stages()) {
    std::ranges::move(stage.followed(), std::back_inserter(assembly.follow));
    std::ranges::move(stage.carried(), std::back_inserter(assembly.carry));
  }
  Outcome outcome = assemble(
      compilation, inversion(origins_of({{source}}, compilation.arena.graph), report.diagnostics),
      assembly);
  Stamp& stamp = outcome.draft->output.stamp;
  stamp.resize(stamp.size() - std::min(stamp.size(), recipes.size()));
  for (const Stage& stage : forward.stages()) remove_warnings(report.diagnostics, stage.allowed());
  return outcome;
}

Outcome copy_through(Compilation& compilation, const Recipe& last) {
  const Loaded source = open_written(compilation, Stage(compilation, last));
  Result result{.origins = origins_of({{source}}, compilation.arena.graph),
                .has_order = source.has_order};
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    result.model_order.push_back(i);
    result.tensors.push_back(untouched(result.origins[i], i));
  }
  const Arguments output = plain_output();
  const Scope no_names;
  const Args keys(output, no_names);
  return assemble(compilation, std::move(result), {.source = source, .keys = keys});
}

}  // namespace regraft
