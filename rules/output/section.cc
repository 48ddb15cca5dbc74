#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/gguf.h"
#include "rules/output/output.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

void note_dropped(Report& report, const std::vector<std::string>& paths) {
  for (const std::string& path : paths)
    report.entries.push_back({"entry", path, EntryRow::Change::dropped});
}

// The map of the weights may hold other values too, which can be dropped.
void keep_off_the_weights(const Checkpoint& output, const std::string& path, const Args& keys,
                          std::string_view key) {
  const std::string& weights = output.weights_entry.value();
  const std::optional<ValueId> node = find_entry(output, path);
  const bool is_inside = weights == "/" || is_within(path, weights);
  const bool is_weight = node && output.tree.get<value::Tensor>(*node);
  if (!is_within(weights, path) && !(is_inside && (is_weight || key != "drop"))) return;
  reject("the weights are under " + weights,
         "change them with rules, or move them with `output.weights`", keys.span(key));
}

// An expression sees only plain data, so one that copies a table would leave out the rest of it.
void check_nothing_is_left_out(const LoadedCheckpoint& source, const Args& keys) {
  const Json unread = {{"$unread", true}};
  LazyScope marked(&keys.scope());
  marked.define("entries",
                [&] { return plain_entries(*source.checkpoint, source.weights, unread); });
  Json settings;
  Diagnostics its_own_affair;
  attempt(its_own_affair, [&] { settings = Args(keys.arguments(), marked).value("set"); });
  for (const auto& item : settings.items()) {
    if (dump_json(item.value()).find(dump_json(unread)) == std::string::npos) continue;
    reject(
        fmt::format(
            "the value for {} holds a tensor, an array or an object, which `set` would leave out",
            item.key()),
        "`output.move` moves an entry whole", keys.span("set"));
  }
}

}  // namespace

Moves moves_of(const Args& keys) {
  Moves moves;
  const Json table = keys.value("move");
  for (const auto& item : table.items()) moves.emplace_back(item.key(), text_of(item.value()));
  return moves;
}

void move_entries(Report& report, Checkpoint& output, const Moves& moves) {
  Moves inner_first = moves;
  std::ranges::sort(inner_first, std::greater());
  std::map<std::string, std::pair<std::string, ValueId>> taken;  // By the new path, so outer first.
  for (const auto& [from, to] : inner_first) {
    const std::optional<ValueId> node = find_entry(output, from);
    if (!node) report.notes.push_back(from + " is not moved, since the source has none");
    if (node && remove_entry(output, from) && !taken.try_emplace(to, from, *node).second) {
      reject(fmt::format("{} and {} would both move to {}", taken.at(to).first, from, to), "", {},
             Code::collision);
    }
  }
  for (const auto& [to, entry] : taken) {
    const std::optional<ValueId> there = find_entry(output, to);
    const Items* items = there ? output.tree.items(*there) : nullptr;
    if (there && !(items && items->empty())) {
      reject(fmt::format("{} cannot move to {}, which is taken", entry.first, to),
             "name that one in `output.drop`", {}, Code::collision);
    }
    set_entry(output, to, entry.second);
    report.entries.push_back({"entry", entry.first, EntryRow::Change::moved, to});
  }
}

void choose_options(Compilation& compilation, OutputBuilder& builder,
                    const LoadedCheckpoint& source, const FileOutput& requested, const Args& keys) {
  OutputOptions& options = builder.options;
  auto [path, format] = requested;
  // In place, what `find` found is replaced where it lies.
  if (path && source.found_at && !keys.has("file") &&
      path->real_location() == source.folder->real_location())
    path = source.found_at;
  options.path = path;
  if (keys.has("file")) {
    options.file = path_inside(keys.text("file"), keys.span("file"));
    path = path.value_or("") / *options.file;
  }
  if (!format && keys.has("format")) {
    const Key key = format_key(compilation.loader.output_formats());
    format = text_of(at(keys.span("format"), [&] { return normalize(key, keys.value("format")); }));
  }
  options.format = compilation.loader.output_format(format, path, builder.output);
  const bool is_one_file =
      options.format.name == kGgufFormat && !keys.arguments().has("shard-size");
  options.shard_size_bytes = is_one_file ? INT64_MAX : keys.integer("shard-size");
}

void place_weights(Report& report, Checkpoint& output, const std::string& from,
                   const std::string& to, ValueId weights) {
  const std::optional<ValueId> stamp = from == "/" ? stamp_entry(output) : std::nullopt;
  if (from == "/") output.root = output.tree.add(value::Dict{});
  if (to == "/") {
    note_dropped(report, keep_only(output, {from}));
    output.root = weights;
  } else {
    if (from != to && from != "/") remove_entry(output, from);
    if (from != to && find_entry(output, to)) note_dropped(report, {to});
    set_entry(output, to, weights);
  }
  if (stamp) output.tree.set(output.root, kStampKey, *stamp);
  output.weights_entry = to;
  output.weights_stand_alone = output.weights_stand_alone && from == to;
}

std::vector<std::string> dropped_names(const Job& job, const Args& keys) {
  std::vector<std::string> names = keys.texts("drop");
  names.insert(names.end(), job.drop.begin(), job.drop.end());
  return names;
}

void leave_out_entries(Compilation& compilation, Checkpoint& output, const Args& keys) {
  Report& report = compilation.report;
  const std::string& weights = output.weights_entry.value();
  if (keys.has("only")) {
    std::vector<std::string> kept = keys.texts("only");
    kept.push_back(weights);
    if (weights != "/") note_dropped(report, keep_only(output, kept));
    for (const Weight& item :
         (weights == "/" ? items_as_weights(output, output.root) : std::nullopt)
             .value_or(std::vector<Weight>())) {
      if (item.tensor || is_extra_state(item.name) || is_within_any(item.name, kept)) continue;
      if (remove_entry(output, item.name)) note_dropped(report, {item.name});
    }
  }
  for (const std::string& path : dropped_names(compilation.job, keys)) {
    keep_off_the_weights(output, path, keys, "drop");
    check_can_remove(report.diagnostics, output, path, false, keys.span("drop"));
    if (remove_entry(output, path)) note_dropped(report, {path});
  }
}

void edit_entries(Compilation& compilation, Checkpoint& output, const LoadedCheckpoint& source,
                  const Args& keys) {
  Report& report = compilation.report;
  const Moves moves = moves_of(keys);
  for (const auto& [from, to] : moves) {
    check_can_remove(report.diagnostics, output, from, true, keys.span("move"));
    for (const std::string& path : {from, to}) {
      if (find_entry(output, from)) keep_off_the_weights(output, path, keys, "move");
    }
  }
  at(keys.span("move"), [&] { move_entries(report, output, moves); });
  if (output.weights_entry == "/" && keys.arguments().has("set")) {
    // A chain serves all of a model's checkpoints, and some hold only the weights. So does a
    // model's description.
    const bool is_of_a_model =
        source.checkpoint->format == "description" && source.checkpoint->weights_stand_alone;
    if ((compilation.is_chain || is_of_a_model) && source.weights.entry == "/") {
      report.notes.emplace_back("no entry is set, since the source holds only weights");
      return;
    }
    if (!keys.value("set").empty())
      reject("the weights are the top level, so there is no place for entries",
             "put them under an entry, as in `weights: state_dict`", keys.span("set"));
  }
  check_nothing_is_left_out(source, keys);
  const Json settings = keys.value("set");
  for (const auto& item : settings.items()) {
    keep_off_the_weights(output, item.key(), keys, "set");
    const std::optional<ValueId> old = find_entry(output, item.key());
    const bool loses_value =
        old && !output.tree.get<value::None>(*old) && plain_data(output, *old) != item.value();
    at(keys.span("set"),
       [&] { set_entry(output, item.key(), add_plain_data(output.tree, item.value())); });
    report.entries.push_back(
        {"entry", item.key(), EntryRow::Change::set, quote(item.value()), loses_value});
  }
}

}  // namespace regraft
