#include "rules/output/config.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/config_keys.h"
#include "engine/conventions/gguf.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/quantization.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/actions/name_sets.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// Returns the old value.
Json set_config_key(Json& config, const std::string& path, const Json& value) {
  Json* holder = &config;
  std::vector<std::string> keys = split(path, '/');
  const std::string last = keys.back();
  keys.pop_back();
  for (const std::string& key : keys) {
    if (value.is_null() && !holder->contains(key)) return nullptr;
    holder = &(*holder)[key];
    if (holder->is_null()) *holder = Json::object();
    if (!holder->is_object())
      reject(fmt::format("{} of the config is no table, so it has no {}", key, path));
  }
  Json old = holder->value(last, Json());
  if (value.is_null()) {
    holder->erase(last);
  } else {
    (*holder)[last] = value;
  }
  return old;
}

void note_edit(std::vector<EntryRow>& rows, const std::string& key, const Json& old,
               const Json& value) {
  if (old == value) return;
  if (value.is_null()) {
    rows.push_back({"config", key, EntryRow::Change::dropped});
  } else {
    rows.push_back({"config", key, EntryRow::Change::set,
                    (old.is_null() ? "" : quote(old) + " -> ") + quote(value)});
  }
}

// As when an input's tensors replace the source's: a config says nothing of where values come from.
bool has_same_signatures(const MigratedWeights& result) {
  std::unordered_map<std::string_view, Expr> before;
  for (const SourceTensor& origin : result.origins) {
    // Of separate files, the first gives the config.
    const size_t start = origin.name.starts_with("0:") ? 2 : 0;
    if (origin.node) before.emplace(std::string_view(origin.name).substr(start), origin.value);
  }
  const auto is_as_before = [&](const Tensor& tensor) {
    const auto old = before.find(tensor.name);
    return old != before.end() &&
           (!old->second || !tensor.value || old->second->shape == tensor.value->shape);
  };
  return before.size() == result.tensors.size() &&
         std::ranges::all_of(result.tensors, is_as_before);
}

// An adapter's folder has a config of its own kind, unless the recipe is making a model of it.
std::string config_to_edit(const Checkpoint& output, const OutputFormat& format,
                           const Json& edits) {
  if (format.name == kGgufFormat) return kGgufMetadataFile;
  if (output.side_file(kConfigFile)) return kConfigFile;
  const std::optional<Json> adapter = read_config(output, kAdapterConfigFile);
  const auto is_its = [&](const auto& edit) {
    return adapter->contains(split(edit.key(), '/')[0]);
  };
  return adapter && std::all_of(edits.items().begin(), edits.items().end(), is_its)
             ? kAdapterConfigFile
             : kConfigFile;
}

std::optional<EntryRow> update_dtype(Json& config, const MigratedWeights& result) {
  const std::optional<DType> dtype = commonest_float(values_of(result.tensors));
  if (!dtype || dtype == DType::any_float || dtype == commonest_float(values_of(result.origins)) ||
      !update_dtypes(config, *dtype))
    return std::nullopt;
  return EntryRow{"config", "dtype", EntryRow::Change::set, std::string(dtype_name(*dtype))};
}

// Another config of the same kind of model should differ only where the weights do.
void find_other_settings(const Json& old, const Json& config, const std::string& prefix,
                         const std::vector<std::string>& explained, StaleKeys& found) {
  for (const auto& [key, value] : config.get_ref<const Json::object_t&>()) {
    const std::string path = prefix + key;
    if (!old.contains(key) || old[key] == value || is_bookkeeping(key) ||
        is_within_any(path, explained))
      continue;
    if (value.is_object() && old[key].is_object()) {
      find_other_settings(old[key], value, path + "/", explained, found);
    } else {
      found.emplace_back(
          path, fmt::format("it is {} in the config that replaces the source's, which had {}",
                            quote(value), quote(old[key])));
    }
  }
}

StaleKeys judge_replacement(Graph& graph, const MigratedWeights& result, const Json& old,
                            const Json& config, std::vector<std::string> edited) {
  if (!old.contains("model_type") || old["model_type"] != config.value("model_type", Json()))
    return {};
  StaleKeys found = find_stale_keys(graph, result, old, config, edited);
  for (const auto& [key, reason] : find_stale_keys(graph, result, old, old, {}))
    edited.push_back(key);
  find_other_settings(old, config, "", edited, found);
  return found;
}

// Both of transformers' sets of names are those of the config's model.
bool is_same_model(const MigratedWeights& result) {
  const auto is_harmless = [](const Change* change) {
    return change->action == kNamesAction || change->action == "cast" ||
           change->action == "dequantize";
  };
  return result.drops.empty() && std::ranges::all_of(result.tensors, [&](const Tensor& tensor) {
           const SourceTensor* origin = result.origin_of(tensor);
           const auto& changes = tensor.lineage.changes;
           // A target may add a tied name, which no rule records.
           return origin && std::ranges::all_of(changes, is_harmless) &&
                  (origin->name == tensor.name ||
                   std::ranges::count(changes, kNamesAction, &Change::action) > 0);
         });
}

// Stacking and fusing need whole groups of tensors, which rules may have parted.
void check_still_loads(Compilation& compilation, const MigratedWeights& result,
                       const Json& old_config, const Json& config, const Span& span) {
  Graph& graph = compilation.arena.graph;
  const auto load = [&](const Json& its_config, const std::vector<Item>& items) {
    convert_names(graph, ModelNames(its_config), NameSet::loaded, items);
  };
  Diagnostics refusals;
  bool changes_values = false;
  attempt(refusals, [&] { changes_values = ModelNames(config).changes_values(); });
  if (!changes_values) return;
  std::vector<Item> before;
  std::vector<Item> after;
  for (const SourceTensor& origin : result.origins) {
    if (origin.node) before.push_back({untouched(origin, 0)});
  }
  after.reserve(result.tensors.size());
  for (const Tensor& tensor : result.tensors) after.push_back({tensor});
  if (!attempt(refusals, [&] { load(old_config, before); }) ||
      attempt(refusals, [&] { load(config, after); }) || refusals[0].code == Code::quantized)
    return;
  compilation.report.diagnostics.push_back(
      {Severity::warning,
       Code::stale_config,
       "transformers would not load the result as it is meant: " + refusals[0].message,
       span,
       {},
       refusals[0].help});
}

void check_config(Compilation& compilation, const MigratedWeights& result, const std::string& name,
                  const Json& old_config, const Json& config, const Json& edits, bool is_replaced) {
  const WeightChanges changes(result, Parameters(result));
  if (edits.is_null() && (!changes.any() || (!is_replaced && is_same_model(result)))) return;
  if (changes.names || changes.shapes)
    check_still_loads(compilation, result, old_config, config, changes.span);
  const auto warn = [&](std::string message) {
    compilation.report.diagnostics.push_back(
        {.severity = Severity::warning,
         .code = Code::stale_config,
         .message = std::move(message),
         .span = changes.span,
         .help = "set it under `output.config`, if only to the value that it has; or add `allow: "
                 "[stale-config]`"});
  };
  std::vector<std::string> edited;
  for (const auto& edit : edits.items()) edited.push_back(edit.key());
  Graph& graph = compilation.arena.graph;
  const StaleKeys stale = is_replaced ? judge_replacement(graph, result, old_config, config, edited)
                                      : find_stale_keys(graph, result, old_config, config, edited);
  for (const auto& [key, reason] : stale)
    warn(fmt::format("{} in {} may be stale: {}", key, name, reason));
  if (!is_replaced && stale.empty() && edits.is_null() && (changes.names || changes.shapes) &&
      !has_same_signatures(result)) {
    warn(fmt::format("{} change, but {} is carried as it was", changes.names ? "names" : "shapes",
                     name));
  }
}

}  // namespace

void put_file(Checkpoint& output, SideFile file) {
  std::erase_if(output.side_files, [&](const SideFile& each) { return each.name == file.name; });
  output.side_files.push_back(std::move(file));
}

void replace_adapter_config(Report& report, Checkpoint& output, const Json& config) {
  const Json old = read_config(output, kAdapterConfigFile).value();
  for (const auto& [key, value] : config.items())
    note_edit(report.entries, key, old.value(key, Json()), value);
  put_file(output, {kAdapterConfigFile, {}, dump_json(config, 2) + "\n"});
}

void write_stamp(OutputBuilder& builder, Stamp stamp) {
  Checkpoint& output = builder.output;
  const std::string text = stamp_json(stamp);
  output.stamp = std::move(stamp);
  if (stamp_entry(output)) {
    set_entry(output, kStampKey, output.tree.add(text));
    if (!builder.options.format.holds_entries) remove_entry(output, kStampKey);
  }
  for (const auto& [name, file] : builder.options.rewritten_files) {
    if (file.original && stamp_entry(*file.original) && output.tree.items(file.root))
      output.tree.set(file.root, kStampKey, output.tree.add(text));
  }
  if (stamp_in_config(output).value_or(text) == text) return;
  Json config = read_config(output, kConfigFile).value();
  config[kStampKey] = text;
  put_file(output, {kConfigFile, {}, dump_json(config, 2) + "\n"});
}

void set_config_keys(Report& report, Json& config, const ConfigChanges& changes) {
  if (!config.is_object()) reject("the config holds no table of keys", "", {}, Code::bad_input);
  for (const auto& edit : changes.edits.items()) {
    const Json old =
        at(changes.span, [&] { return set_config_key(config, edit.key(), edit.value()); });
    note_edit(report.entries, edit.key(), old, edit.value());
  }
}

void edit_config(Compilation& compilation, Checkpoint& output, OutputOptions& options,
                 const MigratedWeights& result, ConfigChanges changes) {
  Json& edits = changes.edits;
  const std::string name = config_to_edit(output, options.format, edits);
  const std::optional<Json> old_config = read_config(output, name);
  for (const auto& [key, value] : result.config_edits.items()) {
    if (old_config && !edits.contains(key)) edits[key] = value;
    if (edits.contains(key)) continue;
    compilation.report.diagnostics.push_back(
        {.severity = Severity::warning,
         .code = Code::stale_config,
         .message = fmt::format("the model now needs {} to be {}, and the output has no config",
                                key, quote(value)),
         .help = "set it where the model is built, and add `allow: [stale-config]`"});
  }
  const auto removes = [](const Json& edit) { return edit.is_null(); };
  if (!old_config &&
      (edits.is_null() || (!edits.empty() && std::all_of(edits.begin(), edits.end(), removes))))
    return;
  Json config = old_config.value_or(Json::object());
  if (!config.is_object()) {
    if (edits.is_null()) return;
    reject(name + " holds no table of keys", "", {}, Code::bad_input);
  }
  const bool is_gguf = name == kGgufMetadataFile;
  const std::optional<EntryRow> retyped =
      is_gguf ? update_file_type(config, result) : update_dtype(config, result.as_plain());
  if (retyped) compilation.report.entries.push_back(*retyped);
  set_config_keys(compilation.report, config, changes);
  if (retyped || !edits.is_null()) put_file(output, {name, {}, dump_json(config, 2) + "\n"});
  if (old_config && !compilation.job.model() && !compilation.job.adapter) {
    // check_quantization judges those tables, if the weights are known.
    const auto to_check = [&](const Json& each) {
      return result.plain_view ? without_quantization(each) : each;
    };
    check_config(compilation, result.as_plain(), is_gguf ? "the GGUF metadata" : name,
                 to_check(changes.replaced.value_or(*old_config)), to_check(config), edits,
                 changes.replaced.has_value());
  }
  if (is_gguf)
    check_for_llama_cpp(compilation.report.diagnostics, result, old_config.value_or(Json::object()),
                        config);
  if (config.value(kTieConfigKey, Json()) == false) options.stores_tied_names = true;
}

}  // namespace regraft
