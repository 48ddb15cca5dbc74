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

void choose_options(Compilation& compilation, OutputBuilder& builder, const FileOutput& requested,
                    const Args& keys) {
  OutputOptions& options = builder.options;
  auto [path, format] = requested;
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

}  // namespace regraft
