#include "rules/compile/assemble.h"

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "rules/follow/live_optimizer.h"
#include "rules/output/entries.h"
#include "rules/output/side_files.h"
#include "rules/output/state_dict.h"
#include "rules/sources/find.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

void choose_packaging(Compilation& compilation, OutputBuilder& builder, const Assembly& assembly) {
  const Job& job = compilation.job;
  const Args& keys = assembly.keys;
  OutputOptions& options = builder.options;
  std::optional<Path> path = assembly.is_last ? job.output : std::nullopt;
  if (keys.has("file")) {
    options.file = path_inside(keys.text("file"), keys.span("file"));
    path = path.value_or("") / *options.file;
  }
  std::optional<std::string> named = assembly.is_last ? job.format : std::nullopt;
  if (!named && keys.has("format")) named = keys.text("format");
  options.format = compilation.loader.output_format(named, path, builder.output);
  options.shard_size_bytes = keys.integer("shard-size");
}

void note_dropped(Report& report, const std::vector<std::string>& paths) {
  for (const std::string& path : paths)
    report.entries.push_back({"entry", path, EntryRow::Change::dropped});
}

void place_weights(Report& report, Checkpoint& output, const std::string& from,
                   const std::string& to, ValueId weights) {
  if (from == "/") output.root = output.tree.add(value::Dict{});
  if (to == "/") {
    note_dropped(report, keep_only(output, {from}));
    output.root = weights;
  } else {
    if (from != to && from != "/") remove_entry(output, from);
    if (from != to && find_entry(output, to)) note_dropped(report, {to});
    set_entry(output, to, weights);
  }
  output.weights_entry = to;
  output.weights_stand_alone = output.weights_stand_alone && from == to;
}

void edit_entries(Report& report, Checkpoint& output, const Args& keys) {
  const std::string& weights = output.weights_entry.value();
  const auto keep_off_the_weights = [&](const std::string& path, const char* key) {
    if (!is_within(weights, path) && !is_within(path, weights)) return;
    reject("the weights are under " + weights,
           "change them with rules, or move them with `output.weights`", keys.span(key));
  };
  if (weights == "/") {
    if (keys.value("set").empty()) return;
    reject("the weights are the top level, so there is no place for entries",
           "put them under an entry, as in `weights: state_dict`", keys.span("set"));
  }
  if (keys.has("only")) {
    std::vector<std::string> kept = keys.texts("only");
    kept.push_back(weights);
    note_dropped(report, keep_only(output, kept));
  }
  for (const std::string& path : keys.texts("drop")) {
    keep_off_the_weights(path, "drop");
    if (remove_entry(output, path)) note_dropped(report, {path});
  }
  const Json settings = keys.value("set");
  for (const auto& item : settings.items()) {
    keep_off_the_weights(item.key(), "set");
    at(keys.span("set"),
       [&] { set_entry(output, item.key(), add_plain_data(output.tree, item.value())); });
    report.entries.push_back({"entry", item.key(), EntryRow::Change::set, quote(item.value())});
  }
}

}  // namespace

Outcome assemble(Compilation& compilation, MigratedWeights result, const Assembly& assembly) {
  Report& report = compilation.report;
  const LoadedCheckpoint& source = assembly.source;
  const Args& keys = assembly.keys;
  const bool is_sound = std::ranges::none_of(result.tensors, &Tensor::failed);
  auto builder = std::make_unique<OutputBuilder>(source, compilation.arena.graph);
  const bool writes_files = !assembly.is_last || !is_live(compilation.job);
  if (writes_files) choose_packaging(compilation, *builder, assembly);

  attempt(report.diagnostics, [&] {
    const std::string entry = writes_files && keys.has("weights")
                                  ? keys.text("weights")
                                  : assembly.weights_entry.value_or(source.weights.entry);
    const ValueId weights = add_state_dict(*builder, result, source.weights.node);
    at(keys.span("weights"),
       [&] { place_weights(report, builder->output, source.weights.entry, entry, weights); });
    if (writes_files) {
      edit_entries(report, builder->output, keys);
      arrange_side_files(compilation, *builder, source, assembly.target, result, keys,
                         assembly.recipe_folder);
    }
    if (!is_sound || result.origins.empty() || compilation.job.format == kLiveModel) return;
    if (compilation.job.format == kLiveModelAndOptimizer) {
      return follow_live_optimizer(compilation, *builder, result, assembly);
    }
    std::vector<FollowItem> follow = assembly.follow;
    std::erase_if(follow, [&](const FollowItem& item) {
      return is_within_any(item.entry, keys.texts("drop"));
    });
    follow_dependents(compilation, *builder, source, result, assembly.transform, follow,
                      assembly.carry);
  });
  builder->output.format = builder->options.format.name;
  builder->output.has_order = result.has_order;
  builder->finish();
  return {std::move(result), std::move(builder)};
}

}  // namespace regraft
