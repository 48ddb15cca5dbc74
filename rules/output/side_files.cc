
#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "engine/conventions/diffusers.h"
#include "engine/conventions/gguf.h"
#include "engine/conventions/transformers.h"
#include "engine/conventions/weight_files.h"
#include "engine/core/text.h"
#include "rules/output/config.h"
#include "rules/output/pipeline.h"
#include "rules/output/quantization_config.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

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

  void inherit(const LoadedCheckpoint* target, bool keeps_training_files) {
    const auto is_folder = [&](const Checkpoint& checkpoint) {
      return compilation_.loader.output_format({}, {}, checkpoint).is_folder;
    };
    // A single file has none, although its description may hold the config that lies beside it.
    const bool is_gguf = builder_.options.format.name == kGgufFormat;
    if (!is_gguf && output_.side_file(kGgufMetadataFile) && output_.format == kGgufFormat)
      builder_.options.not_stored.emplace_back("the GGUF metadata");
    std::erase_if(output_.side_files, [&](const SideFile& file) {
      if (file.name == kGgufMetadataFile && output_.format == kGgufFormat) return !is_gguf;
      return !is_folder(output_) && !source_.is_step_result;
    });
    if (target && is_folder(*target->checkpoint) && builder_.options.format.is_folder) {
      // Of a folder's files, a description holds only the config.
      if (target->checkpoint->has_data)
        take_only_the_targets_files(*target->checkpoint, keeps_training_files);
      for (const SideFile& file : target->checkpoint->side_files) {
        if (keeps_training_files && is_training_file(file.name)) continue;
        if (target->checkpoint->has_data || file.content) put_file(output_, file);
        renewed_.insert(file.name);
      }
    }
    leave_out_dropped();
    if (!builder_.options.format.is_folder && is_folder(*source_.checkpoint)) leave_out_all();
  }

  void add_named(const Location& recipe_folder) {
    for (const std::string& name : keys_.texts("copy")) {
      const std::string inside = path_inside(name, keys_.span("copy"));
      const std::optional<SideFile> file = source_.file(inside);
      const bool is_folder = !file && source_.folder && (*source_.folder / inside).is_folder();
      if (!file && !is_folder && source_.checkpoint->has_data) {
        reject(fmt::format("there is no {} to copy", (source_.folder.value_or("") / name).string()),
               "put it there, or take it out of `output.copy`", keys_.span("copy"),
               Code::bad_input);
      }
      if (is_folder) copy_folder(inside);
      if (!is_folder) put_file(output_, file.value_or(SideFile{inside}));
      std::erase_if(output_.left_out,
                    [&](const std::string& each) { return is_within(each, inside); });
      note("file", name, "from the source's folder");
    }
    const Json files = keys_.value("files");
    for (const auto& item : files.items()) {
      const Location path = (recipe_folder / text_of(item.value())).simplified();
      put_file(output_, at(keys_.span("files"), [&] {
                 return compilation_.loader.side_file(path_inside(item.key(), {}), path);
               }));
      note("file", item.key(), "from " + path.string());
      renewed_.insert(item.key());
    }
  }

  // Those that a target or the recipe has given.
  const std::set<std::string>& renewed() const { return renewed_; }

 private:
  void note(const char* kind, const std::string& name, std::string text) {
    report_.entries.push_back({kind, name, EntryRow::Change::set, std::move(text)});
  }

  // A run's own files stay, if the run is to go on.
  void take_only_the_targets_files(const Checkpoint& target, bool keeps_training_files) {
    std::erase_if(output_.side_files, [&](const SideFile& file) {
      const bool is_named = is_within_any(file.name, keys_.texts("carry")) ||
                            is_within_any(file.name, compilation_.job.carry);
      if ((is_named && !target.side_file(file.name)) ||
          (keeps_training_files && is_training_file(file.name)))
        return false;
      if (target.side_file(file.name) || is_within_any(file.name, keys_.texts("copy"))) return true;
      if (compilation_.loader.may_hold_tensors(file.name) || is_training_file(file.name) ||
          is_tokenizer_file(file.name)) {
        output_.left_out.push_back(file.name);
      } else {
        report_.entries.push_back(
            {"file", file.name, EntryRow::Change::dropped, "the target has none"});
      }
      return true;
    });
  }

  void copy_folder(const std::string& folder) {
    for (const auto& [name, status] : (*source_.folder / folder).list()) {
      const std::string inner = folder + "/" + name;
      if (status.kind == FileStatus::Kind::file)
        put_file(output_, {inner, *source_.folder / inner});
      if (status.kind != FileStatus::Kind::folder) continue;
      if (status.is_link) builder_.options.not_stored.push_back("the linked folder " + inner);
      if (!status.is_link) copy_folder(inner);
    }
  }

  void leave_out_dropped() {
    const std::vector<std::string> dropped = dropped_names(compilation_.job, keys_);
    const auto goes = [&](const std::string& name) {
      const bool is_unlisted =
          is_optimizer_file(name) && keys_.has("only") && !is_within_any(name, keys_.texts("only"));
      if (!is_unlisted && !is_within_any(name, dropped)) return false;
      report_.entries.push_back({"file", name, EntryRow::Change::dropped});
      builder_.options.dropped_files.push_back(name);
      return true;
    };
    std::erase_if(output_.side_files, [&](const SideFile& file) { return goes(file.name); });
    std::erase_if(output_.left_out, [&](const std::string& name) {
      return goes(name.ends_with('/') ? name.substr(0, name.size() - 1) : name);
    });
    std::erase_if(builder_.options.rewritten_files,
                  [&](const auto& each) { return goes(each.first); });
  }

  void leave_out_all() {
    std::vector<std::string> lost;
    for (const SideFile& file : std::exchange(output_.side_files, {})) {
      const bool is_edited = file.name == kConfigFile && keys_.has("config") &&
                             builder_.options.format.name != kGgufFormat;
      if (is_edited) output_.side_files.push_back(file);
      if (!is_edited && !is_within_any(file.name, keys_.texts("copy"))) lost.push_back(file.name);
    }
    if (lost.empty()) return;
    report_.diagnostics.push_back(
        {.severity = Severity::warning,
         .code = Code::not_stored,
         .message = fmt::format("the {} format has no place for the side files {}",
                                builder_.options.format.name, list_text(lost)),
         .help = "write a folder, name them in `output.copy` or `output.drop`, or add `allow: "
                 "[not-stored]`"});
  }

  Compilation& compilation_;
  Report& report_;
  OutputBuilder& builder_;
  Checkpoint& output_;
  const LoadedCheckpoint& source_;
  const Args& keys_;
  std::set<std::string> renewed_;
};

void drop_weight_hashes(Report& report, Checkpoint& output, const MigratedWeights& result) {
  if (output.metadata.empty() || !changes_anything(result)) return;
  for (const char* key : kWeightHashKeys) {
    if (output.metadata.erase(key) == 0) continue;
    report.entries.push_back(
        {"metadata", key, EntryRow::Change::dropped, "it hashes the old weights"});
  }
}

// A folder stores one name of a tie, and leaves the other to the model's code. That code cannot be
// counted on for a tie that the target lacks or, with no target, that a rule made.
bool has_ties_of_its_own(const MigratedWeights& result, const LoadedCheckpoint* target) {
  std::unordered_map<std::string_view, const void*> storage_of;
  if (target) {
    for (const Weight& weight : target->weights.items) {
      if (weight.tensor) storage_of[weight.name] = &target->checkpoint->tensors[*weight.tensor];
    }
  }
  std::unordered_map<uint64_t, const Tensor*> first_names;
  return std::ranges::any_of(result.tensors, [&](const Tensor& tensor) {
    const Tensor* first =
        tensor.value ? first_names.try_emplace(tensor.tie(), &tensor).first->second : &tensor;
    if (first == &tensor) return false;
    if (target) return storage_of[first->name] != storage_of[tensor.name];
    return result.origin_of(*first) == result.origin_of(tensor);
  });
}

// Another kind of folder would have the pipeline's configs, and the weights where none looks.
void warn_of_lost_pipeline(Diagnostics& diagnostics, const OutputBuilder& builder,
                           const LoadedCheckpoint* original) {
  if (!original || original->checkpoint->format != kPipelineFormat ||
      !builder.output.side_file(kPipelineIndexFile) || !builder.options.format.is_folder)
    return;
  diagnostics.push_back(
      {.severity = Severity::warning,
       .code = Code::stale_config,
       .message =
           fmt::format("the output has a pipeline's files, but diffusers finds no component's "
                       "weights in the {} format",
                       builder.options.format.name),
       .help = "write it with --format diffusers, or pick one component with `source.find`"});
}

}  // namespace

void fit_side_files(Compilation& compilation, Checkpoint& output, OutputOptions& options,
                    const MigratedWeights& result, const ConfigChanges& changes) {
  if (!changes.replaced) update_quantization(compilation.report, output, result);
  edit_config(compilation, output, options, result, changes);
  if (!compilation.job.reverse) check_quantization(compilation.report.diagnostics, output, result);
  drop_weight_hashes(compilation.report, output, result);
}

void arrange_side_files(Compilation& compilation, OutputBuilder& builder,
                        const LoadedCheckpoint& source, const LoadedCheckpoint* target,
                        const MigratedWeights& result, const Args& keys,
                        const Location& recipe_folder, bool keeps_training_files) {
  SideFiles files(compilation, builder, source, keys);
  files.inherit(target, keeps_training_files);
  files.add_named(recipe_folder);
  builder.options.stores_tied_names |= has_ties_of_its_own(result, target);
  if (builder.options.format.name == kPipelineFormat)
    return fit_pipeline(compilation, builder, source, result, keys, files.renewed());
  warn_of_lost_pipeline(compilation.report.diagnostics, builder,
                        source.checkpoint->format == kPipelineFormat ? &source : target);
  ConfigChanges changes{keys.value("config"), keys.span("config")};
  if (files.renewed().contains(kConfigFile))
    changes.replaced = read_config(*source.checkpoint, kConfigFile).value_or(Json::object());
  fit_side_files(compilation, builder.output, builder.options, result, changes);
  check_plain_files(compilation, builder.output, source, result.as_plain(), keys);
}

}  // namespace regraft
