#include "rules/output/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "engine/conventions/diffusers.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// Those under `output.config`, by the config that each is for.
std::map<std::string, Json> edits_by_component(const Checkpoint& output,
                                               const MigratedWeights& result, const Args& keys) {
  const auto files = config_files(output, kPipelineFormat);
  Json all = result.config_edits;
  if (keys.value("config").is_object()) all.update(keys.value("config"));
  std::map<std::string, Json> edits;
  for (const auto& [path, value] : all.items()) {
    const std::string component = component_of(path);
    if (!files.contains(component)) {
      const auto known = std::views::keys(files);
      reject(fmt::format("{} is no key in a config of the pipeline", path),
             "write NAME/KEY, where NAME is one of: " +
                 list_text(std::vector<std::string>(known.begin(), known.end()), 20),
             keys.span("config"));
    }
    edits[component][path.substr(component.size() + 1)] = value;
  }
  return edits;
}

// What `body` reports is about this component, and is made to say so.
void within_component(Report& report, const std::string& component,
                      const std::function<void()>& body) {
  const size_t first_diagnostic = report.diagnostics.size();
  const size_t first_entry = report.entries.size();
  attempt(report.diagnostics, body);
  for (Diagnostic& each : std::span(report.diagnostics).subspan(first_diagnostic))
    each.message.insert(0, component + ": ");
  for (EntryRow& row : std::span(report.entries).subspan(first_entry))
    row.name.insert(0, component + "/");
}

void check_index(Diagnostics& diagnostics, const Checkpoint& output,
                 const std::set<std::string>& with_weights) {
  const std::optional<Json> index = read_config(output, kPipelineIndexFile);
  if (!index) return;  // Then nothing can be written.
  const auto warn = [&](std::string message, const std::string& help) {
    diagnostics.push_back({.severity = Severity::warning,
                           .code = Code::stale_config,
                           .message = std::move(message),
                           .help = help + "; or add `allow: [stale-config]`"});
  };
  const std::vector<std::string> listed = listed_components(*index);
  for (const std::string& name : listed) {
    const Checkpoint own = component_files(output, name);
    // Tokenizers and processors are sometimes saved with their model's config.
    const bool is_model = own.side_file(kConfigFile) && !own.side_file("tokenizer_config.json") &&
                          !own.side_file(kPreprocessorConfigFile);
    if (with_weights.contains(name) || !(is_model || own.side_files.empty())) continue;
    warn(fmt::format("{} lists {}, and the output has no {} for it", kPipelineIndexFile, name,
                     is_model ? "weights" : "files"),
         fmt::format("if it is optional, set `{}/{}: [null, null]` under `output.config`",
                     kPipelineIndexKey, name));
  }
  for (const std::string& name : with_weights) {
    if (std::ranges::count(listed, name) == 0) {
      warn(fmt::format("{} does not list {}, so it would not be loaded", kPipelineIndexFile, name),
           fmt::format("set `{}/{}: [LIBRARY, CLASS]` under `output.config`", kPipelineIndexKey,
                       name));
    }
    if (!output.side_file(name + "/" + kConfigFile))
      warn(fmt::format("{} has weights, and no {}", name, kConfigFile),
           "give it one under `output.files`");
  }
}

// A chain takes the whole pipeline to be at one step, and stamps it so.
void check_no_step_is_lacked(Diagnostics& diagnostics, Checkpoint& output,
                             const std::string& component) {
  const auto detail = output.format_details.find(component + "/" + kStampLackedDetail);
  if (detail == output.format_details.end()) return;
  Stamp lacked = parse_stamp(detail->second, output.path.string());
  std::vector<std::string> steps;
  std::erase_if(lacked.recipes, [&](const AppliedRecipe& each) {
    if (!each.chain.empty()) steps.push_back(each.recipe);
    return !each.chain.empty();
  });
  detail->second = stamp_json(lacked);
  if (steps.empty()) return;
  diagnostics.push_back(
      {.severity = Severity::warning,
       .code = Code::source_mismatch,
       .message = fmt::format("the stamp of {} lacks {}, and it is taken to be at the version of "
                              "the other components",
                              component, list_text(steps)),
       .help = "if it came from another pipeline, upgrade that one first"});
}

}  // namespace

void fit_pipeline(Compilation& compilation, OutputBuilder& builder, const LoadedCheckpoint& source,
                  const MigratedWeights& result, const Args& keys,
                  const std::set<std::string>& renewed_files) {
  Checkpoint& output = builder.output;
  Report& report = compilation.report;
  std::map<std::string, Json> edits = edits_by_component(output, result, keys);
  std::set<std::string> components;
  for (const Tensor& tensor : result.tensors) components.insert(component_of(tensor.name));
  components.erase("");

  for (const std::string& name : components) {
    const MigratedWeights view = component_view(result, name);
    ConfigChanges changes{edits[name], keys.span("config")};
    if (const std::string file = name + "/" + kConfigFile; renewed_files.contains(file))
      changes.replaced = read_config(*source.checkpoint, file).value_or(Json::object());
    Checkpoint own = component_files(output, name);
    within_component(report, name,
                     [&] { fit_side_files(compilation, own, builder.options, view, changes); });
    put_component_files(output, name, own);
    for (const std::optional<std::string>& folder : {std::optional(name), preprocessor_of(name)}) {
      if (folder)
        check_plain_files(compilation, output, source, view.as_plain(), keys, *folder + "/");
    }
    if (compilation.is_chain) check_no_step_is_lacked(report.diagnostics, output, name);
  }
  for (const auto& [name, file] : config_files(output, kPipelineFormat)) {
    if (components.contains(name) || !edits.contains(name)) continue;
    within_component(report, name, [&] {
      Json config = read_config(output, file).value();
      set_config_keys(report, config, {edits[name], keys.span("config")});
      put_file(output, {file, {}, dump_json(config, 2) + "\n"});
    });
  }
  if (!has_errors(report.diagnostics)) check_index(report.diagnostics, output, components);
}

}  // namespace regraft
