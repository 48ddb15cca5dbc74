
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/output/output.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

void put_file(Checkpoint& output, SideFile file) {
  std::erase_if(output.side_files, [&](const SideFile& each) { return each.name == file.name; });
  output.side_files.push_back(std::move(file));
}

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
      reject(fmt::format("{} of config.json is no table, so it has no {}", key, path));
  }
  Json old = holder->value(last, Json());
  if (value.is_null()) {
    holder->erase(last);
  } else {
    (*holder)[last] = value;
  }
  return old;
}

// As when an input's tensors replace the source's: a config says nothing of where values come from.
bool has_same_signatures(const MigratedWeights& result) {
  std::unordered_map<std::string_view, Expr> before;
  for (const SourceTensor& origin : result.origins) {
    if (origin.node) before.emplace(origin.name, origin.value);
  }
  const auto is_as_before = [&](const Tensor& tensor) {
    const auto old = before.find(tensor.name);
    return old != before.end() &&
           (!old->second || !tensor.value || old->second->shape == tensor.value->shape);
  };
  return before.size() == result.tensors.size() &&
         std::ranges::all_of(result.tensors, is_as_before);
}

class SideFiles {
 public:
  SideFiles(Compilation& compilation, OutputBuilder& builder, const LoadedCheckpoint& source,
            const Args& keys)
      : compilation_(compilation),
        report_(compilation.report),
        builder_(builder),
        output_(builder.output),
        source_(source),
        keys_(keys) {}

  void inherit(const LoadedCheckpoint* target) {
    const auto is_folder = [&](const Checkpoint& checkpoint) {
      return compilation_.loader.output_format({}, {}, checkpoint).is_folder;
    };
    // A single file has none, although its description may hold the config that lies beside it.
    if (!is_folder(output_) && !source_.is_step_result) output_.side_files.clear();
    if (target && is_folder(*target->checkpoint) && builder_.options.format.is_folder) {
      // Of a folder's files, a description holds only the config.
      if (target->checkpoint->has_data) output_.side_files.clear();
      for (const SideFile& file : target->checkpoint->side_files) {
        if (target->checkpoint->has_data || file.content) put_file(output_, file);
      }
      is_config_renewed_ = target->checkpoint->side_file(kConfigFile) != nullptr;
    }
    leave_out_dropped();
    if (!builder_.options.format.is_folder && is_folder(*source_.checkpoint)) leave_out_all();
  }

  void add_named(const Location& recipe_folder) {
    for (const std::string& name : keys_.texts("copy")) {
      const std::string inside = path_inside(name, keys_.span("copy"));
      const std::optional<SideFile> file = source_.file(inside);
      if (!file && source_.checkpoint->has_data) {
        reject(fmt::format("there is no {} to copy", (source_.folder.value_or("") / name).string()),
               "put it there, or take it out of `output.copy`", keys_.span("copy"),
               Code::bad_input);
      }
      put_file(output_, file.value_or(SideFile{inside}));
      note("file", name, "from the source's folder");
    }
    const Json files = keys_.value("files");
    for (const auto& item : files.items()) {
      const Location path = recipe_folder / text_of(item.value());
      put_file(output_, at(keys_.span("files"), [&] {
                 return compilation_.loader.side_file(path_inside(item.key(), {}), path);
               }));
      note("file", item.key(), "from " + path.lexically_normal().string());
      is_config_renewed_ |= item.key() == kConfigFile;
    }
  }

  void edit_config(const MigratedWeights& result) {
    const Json edits = keys_.value("config");
    const SideFile* file = output_.side_file(kConfigFile);
    if (file && edits.is_null() && !is_config_renewed_) check_stale(result);
    const std::optional<DType> dtype = commonest_float(values_of(result.tensors));
    const bool is_cast =
        dtype && dtype != DType::any_float && dtype != commonest_float(values_of(result.origins));
    if (edits.is_null() && !(file && is_cast)) return;
    const auto removes = [](const Json& edit) { return edit.is_null(); };
    if (!file && !edits.empty() && std::all_of(edits.begin(), edits.end(), removes)) return;

    Json config = read_config(output_, kConfigFile).value_or(Json::object());
    if (!config.is_object()) reject("config.json holds no table of keys", "", {}, Code::bad_input);
    const bool is_retyped = is_cast && update_dtypes(config, *dtype);
    if (is_retyped) note("config", "dtype", std::string(dtype_name(*dtype)));
    for (const auto& edit : edits.items()) {
      const Json old = at(keys_.span("config"),
                          [&] { return set_config_key(config, edit.key(), edit.value()); });
      if (edit.value().is_null()) {
        if (!old.is_null())
          report_.entries.push_back({"config", edit.key(), EntryRow::Change::dropped});
      } else if (old != edit.value()) {
        note("config", edit.key(),
             (old.is_null() ? "" : quote(old) + " -> ") + quote(edit.value()));
      }
    }
    if (is_retyped || !edits.is_null())
      put_file(output_, {kConfigFile, {}, dump_json(config, 2) + "\n"});
  }

 private:
  void note(const char* kind, const std::string& name, std::string text) {
    report_.entries.push_back({kind, name, EntryRow::Change::set, std::move(text)});
  }

  void leave_out_dropped() {
    const std::vector<std::string> dropped = keys_.texts("drop");
    const auto goes = [&](const std::string& name) {
      const bool is_unlisted =
          name == kOptimizerFile && keys_.has("only") && !is_within_any(name, keys_.texts("only"));
      if (!is_unlisted && !is_within_any(name, dropped)) return false;
      report_.entries.push_back({"file", name, EntryRow::Change::dropped});
      return true;
    };
    std::erase_if(output_.side_files, [&](const SideFile& file) { return goes(file.name); });
    std::erase_if(builder_.options.torch_files, [&](const auto& each) { return goes(each.first); });
  }

  void leave_out_all() {
    std::vector<std::string> lost;
    for (const SideFile& file : std::exchange(output_.side_files, {})) {
      const bool is_edited = file.name == kConfigFile && keys_.has("config");
      if (is_edited) output_.side_files.push_back(file);
      if (!is_edited && !is_within_any(file.name, keys_.texts("copy"))) lost.push_back(file.name);
    }
    if (lost.empty()) return;
    report_.diagnostics.push_back(
        {.severity = Severity::warning,
         .code = Code::not_stored,
         .message = fmt::format("the {} format has no place for the side files {}",
                                builder_.options.format.name, list_text(lost)),
         .help = "write a folder, name them in `output.copy`, or add `allow: [not-stored]`"});
  }

  void check_stale(const MigratedWeights& result) {
    const WeightChanges changes(result, Parameters(result));
    if ((!changes.names && !changes.shapes) || has_same_signatures(result)) return;
    report_.diagnostics.push_back(
        {.severity = Severity::warning,
         .code = Code::stale_config,
         .message = fmt::format("{} change, but config.json is carried as it was",
                                changes.names ? "names" : "shapes"),
         .span = changes.span,
         .help =
             "edit it under `output.config`, or if it still fits, add `allow: [stale-config]`"});
  }

  Compilation& compilation_;
  Report& report_;
  OutputBuilder& builder_;
  Checkpoint& output_;
  const LoadedCheckpoint& source_;
  const Args& keys_;
  bool is_config_renewed_ = false;
};

}  // namespace

void arrange_side_files(Compilation& compilation, OutputBuilder& builder,
                        const LoadedCheckpoint& source, const LoadedCheckpoint* target,
                        const MigratedWeights& result, const Args& keys,
                        const Location& recipe_folder) {
  SideFiles files(compilation, builder, source, keys);
  files.inherit(target);
  files.add_named(recipe_folder);
  files.edit_config(result);
}

}  // namespace regraft
