#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/pytorch.h"
#include "rules/sources/sources.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

Target make_target(const LoadedCheckpoint& loaded, bool unwrap, Graph& graph) {
  Target target{loaded.checkpoint->path.string(), loaded.checkpoint->has_data, loaded.has_order,
                loaded.source};
  std::unordered_map<TensorId, size_t> first_names;
  for (const Weight& weight : loaded.weights.items) {
    const size_t index = target.tensors.size();
    const TargetTensor& added = target.tensors.emplace_back(TargetTensor{
        unwrap ? unwrapped(weight.name) : weight.name, weight.name,
        weight.tensor ? loaded.read(graph, *weight.tensor) : nullptr, weight.buffer,
        weight.tensor ? first_names.emplace(*weight.tensor, index).first->second : index});
    if (!target.by_name.emplace(added.name, index).second) {
      reject(fmt::format("unwrapped, two of the target's names are both {}", added.name),
             "turn `unwrap` off", {}, Code::collision);
    }
  }
  return target;
}

}  // namespace

BoundRecipe::BoundRecipe(const Recipe& recipe, const Job& job)
    : recipe_(recipe), chosen_weights_(job.weights), params_(recipe, source_variables_) {
  params_.take_from(job);
}

std::vector<std::string> BoundRecipe::weight_entries() const {
  return chosen_weights_ ? std::vector{*chosen_weights_} : source_keys().texts("weights");
}

std::vector<std::string> BoundRecipe::written_entries() const {
  std::vector<std::string> entries = weight_entries();
  const Json* moved = recipe_.output.constant("weights");
  if (moved && !chosen_weights_) entries.insert(entries.begin(), text_of(*moved));
  return entries;
}

std::vector<LoadedCheckpoint> BoundRecipe::open(Compilation& compilation,
                                                const std::vector<CheckpointRef>& sources) const {
  if (sources.empty() && !source_keys().has("like")) {
    throw FatalError(
        Code::usage, "there is no source to plan from",
        "give a checkpoint or a description as SOURCE, or name a description in `source.like`",
        {recipe_.file});
  }
  return open_files(compilation, sources, source_keys(), recipe_.folder, weight_entries());
}

OpenedRecipe::OpenedRecipe(Compilation& compilation, const Recipe& recipe, const RecipeSource& from,
                           bool is_last)
    : BoundRecipe(recipe, compilation.job) {
  Report& report = compilation.report;
  const auto* sources = std::get_if<std::vector<CheckpointRef>>(&from);
  std::vector<LoadedCheckpoint> files =
      sources ? open(compilation, *sources) : std::vector{std::get<LoadedCheckpoint>(from)};
  params_.check_all_set();
  std::ranges::move(check_against_like(compilation, files, source_keys(), recipe.folder),
                    std::back_inserter(report.diagnostics));
  is_source_absent_ = files.empty();
  if (is_source_absent_) {
    open_target(compilation, is_last);
    if (!target_file_) {
      throw FatalError(Code::bad_input, "no source was found, and there is no target to start from",
                       "give one with --target", recipe.source.span("absent"));
    }
    parts_ = {{*target_file_}};
    define_source_variables(compilation);
    return;
  }
  for (size_t i = 0; sources && i < files.size(); ++i) {
    report.checkpoints.push_back(files[i].row("source"));
  }
  parts_ = combine_files(compilation, std::move(files), source_keys());
  for (const Input& input : recipe.inputs) {
    parts_.push_back(open_input(compilation, input, params_));
    report.checkpoints.push_back(parts_.back().loaded.row("input " + input.name));
  }
  define_source_variables(compilation);
  open_target(compilation, is_last);
}

void OpenedRecipe::open_target(Compilation& compilation, bool is_last) {
  const Args keys(recipe_.target, params_);
  std::optional<CheckpointRef> target = is_last ? compilation.job.target : std::nullopt;
  const Span span = target ? Span() : keys.span("path");
  if (!target && keys.has("path")) target = (recipe_.folder / keys.text("path")).lexically_normal();
  if (!target) return;
  target_file_ = at(span, [&] {
    return load_weights(compilation.loader.open(*target), keys.texts("weights"),
                        std::get_if<Location>(&*target));
  });
  target_ = at(keys.span("unwrap"), [&] {
    return make_target(*target_file_, keys.boolean("unwrap"), compilation.arena.graph);
  });
  if (is_last) compilation.report.checkpoints.push_back(target_file_->row("target"));
}

void OpenedRecipe::define_source_variables(Compilation& compilation) {
  ValuesRead* values_read = &compilation.values_read[recipe_.name];
  source_variables_.define(
      "config", [this] { return source().config(source_keys()); }, values_read);
  source_variables_.define(
      "entries", [this] { return plain_entries(*source().checkpoint, source().weights); },
      values_read);
  source_variables_.define(
      "inputs",
      [this] {
        Json inputs = Json::object();
        for (const SourcePart& part : parts_) {
          if (!part.is_input) continue;
          const Input& input = recipe_.inputs[inputs.size()];
          inputs[input.name] = {
              {"config", part.loaded.config({input.keys, params_})},
              {"entries", plain_entries(*part.loaded.checkpoint, part.loaded.weights)}};
        }
        return inputs;
      },
      values_read);
  // A config that the recipe names must be there, whether or not a rule reads it.
  source().config_file(source_keys());
}

void OpenedRecipe::define_output_variables(const std::function<Json()>& shapes) {
  const auto reads_shapes = [](const Argument& argument) {
    return std::ranges::count(argument.names_used(), "shapes") > 0;
  };
  if (std::ranges::any_of(recipe_.output.all(), reads_shapes)) {
    source_variables_.define("shapes", [value = Operand(shapes())] { return value.data(); });
  }
  // Do not record these reads: a saved plan must also apply to later epochs.
  source_variables_.define(
      "entries", [this] { return plain_entries(*source().checkpoint, source().weights); });
}

}  // namespace regraft
