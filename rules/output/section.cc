#include "engine/checkpoint/plain_data.h"
#include "rules/output/output.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

void note_dropped(Report& report, const std::vector<std::string>& paths) {
  for (const std::string& path : paths)
    report.entries.push_back({"entry", path, EntryRow::Change::dropped});
}

}  // namespace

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
  options.shard_size_bytes = keys.integer("shard-size");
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

std::vector<std::string> dropped_names(const Job& job, const Args& keys) {
  std::vector<std::string> names = keys.texts("drop");
  names.insert(names.end(), job.drop.begin(), job.drop.end());
  return names;
}

void edit_entries(Compilation& compilation, Checkpoint& output, const Args& keys) {
  Report& report = compilation.report;
  const std::string& weights = output.weights_entry.value();
  const auto keep_off_the_weights = [&](const std::string& path, const char* key) {
    // The map of the weights may hold other values too, which can be dropped.
    const std::optional<ValueId> node = find_entry(output, path);
    const bool is_inside = weights == "/" || is_within(path, weights);
    const bool is_weight = node && output.tree.get<value::Tensor>(*node);
    if (!is_within(weights, path) && !(is_inside && (is_weight || key == std::string("set"))))
      return;
    reject("the weights are under " + weights,
           "change them with rules, or move them with `output.weights`", keys.span(key));
  };
  if (weights == "/" && !keys.value("set").empty()) {
    reject("the weights are the top level, so there is no place for entries",
           "put them under an entry, as in `weights: state_dict`", keys.span("set"));
  }
  if (keys.has("only")) {
    std::vector<std::string> kept = keys.texts("only");
    kept.push_back(weights);
    if (weights != "/") note_dropped(report, keep_only(output, kept));
    for (const Weight& item :
         weights == "/" ? *items_as_weights(output, output.root) : std::vector<Weight>()) {
      if (item.tensor || is_extra_state(item.name) || is_within_any(item.name, kept)) continue;
      if (remove_entry(output, item.name)) note_dropped(report, {item.name});
    }
  }
  for (const std::string& path : dropped_names(compilation.job, keys)) {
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

}  // namespace regraft
