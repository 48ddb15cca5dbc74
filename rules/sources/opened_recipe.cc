#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/diffusers.h"
#include "engine/conventions/peft.h"
#include "engine/conventions/pytorch.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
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
        weight.tensor ? first_names.emplace(*weight.tensor, index).first->second : index,
        weight.value});
    if (!target.by_name.emplace(added.name, index).second) {
      reject(fmt::format("unwrapped, two of the target's names are both {}", added.name),
             "turn `unwrap` off", {}, Code::collision);
    }
  }
  return target;
}

// Only the first file's values are carried where they are no tensors.
void warn_of_other_values(const SourcePart& part, Diagnostics& diagnostics) {
  for (const Weight& weight : part.loaded.weights.items) {
    if (weight.tensor) continue;
    diagnostics.push_back({Severity::warning,
                           Code::not_stored,
                           fmt::format("{} is no tensor, so it is not taken from {}", weight.name,
                                       part.loaded.checkpoint->path.string()),
                           {},
                           part.prefix + weight.name,
                           "restore it after loading, or add `allow: [not-stored]`"});
  }
}

// An adapter that has followed its base through a recipe fits no base that has not.
void warn_of_other_base(const SourcePart& input, const Checkpoint& base, Diagnostics& diagnostics) {
  const std::vector<Weight>& weights = input.loaded.weights.items;
  if (weights.empty() || !adapted_module(weights.front().name)) return;
  const std::vector<AppliedRecipe> had = read_stamp(base).recipes;
  for (const AppliedRecipe& step : read_stamp(*input.loaded.checkpoint).recipes) {
    // A library set, such as a cast, changes no model's function.
    if (Path(step.recipe).extension().empty() ||
        std::ranges::count(had, step.hash, &AppliedRecipe::hash) > 0)
      continue;
    diagnostics.push_back(
        {Severity::warning,
         Code::source_mismatch,
         fmt::format("by their stamps, the adapter has been through {}, and {} has not",
                     step.recipe, base.path.string()),
         {},
         {},
         "give the migrated base; or if that recipe was for the adapter alone, add `allow: "
         "[source-mismatch]`"});
  }
}

}  // namespace

BoundRecipe::BoundRecipe(const Compilation& compilation, const Recipe& recipe)
    : recipe_(recipe),
      chosen_weights_(compilation.job.weights),
      params_(recipe, source_variables_) {
  params_.take_from(compilation);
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
  return open_files(compilation, sources, source_keys(), recipe_.folder,
                    recipe_.is_identity ? written_entries() : weight_entries());
}

OpenedRecipe::OpenedRecipe(Compilation& compilation, const Recipe& recipe, const RecipeSource& from,
                           bool is_last)
    : BoundRecipe(compilation, recipe) {
  Report& report = compilation.report;
  const auto* sources = std::get_if<std::vector<CheckpointRef>>(&from);
  std::vector<LoadedCheckpoint> files =
      sources ? open(compilation, *sources) : std::vector{std::get<LoadedCheckpoint>(from)};
  if (!recipe.is_identity) {
    params_.check_all_set();
    std::ranges::move(check_against_like(compilation, files, source_keys(), recipe.folder),
                      std::back_inserter(report.diagnostics));
  }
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
    for (const std::string& name : files[i].checkpoint->without_values) {
      report.diagnostics.push_back({Severity::warning,
                                    Code::not_stored,
                                    fmt::format("{} names {}, but has no values for it",
                                                files[i].checkpoint->path.string(), name),
                                    {},
                                    name,
                                    "if it is tied, `tie` it in a rule; if it is frozen, take it "
                                    "from the base model; or add `allow: [not-stored]`"});
    }
    for (const std::string& note : files[i].checkpoint->notes)
      report.notes.push_back(fmt::format("{}: {}", files[i].checkpoint->path.string(), note));
  }
  learn_order_from_config(compilation, files.front());
  parts_ = combine_files(compilation, std::move(files), source_keys());
  for (const Input& input : recipe.inputs) {
    if (Args(input.keys, params_).boolean("optional") &&
        !compilation.job.inputs.contains(input.name))
      continue;
    parts_.push_back(open_input(compilation, input, params_));
    report.checkpoints.push_back(parts_.back().loaded.row("input " + input.name));
    if (source().checkpoint->has_data)
      warn_of_other_base(parts_.back(), *source().checkpoint, report.diagnostics);
  }
  for (const SourcePart& part : std::span(parts_).subspan(1))
    warn_of_other_values(part, report.diagnostics);
  define_source_variables(compilation);
  open_target(compilation, is_last);
  if (recipe.is_identity && target_file_) learn_from(*target_file_, parts_.front().loaded);
}

// Trainer's optimizer knows its parameters by position, and safetensors has lost their order.
void OpenedRecipe::learn_order_from_config(Compilation& compilation, LoadedCheckpoint& file) const {
  const auto is_optimizer = [](const Arguments& item) {
    const Json* entry = item.constant("entry");
    return entry && *entry == kOptimizerFile;
  };
  const bool follows = std::ranges::any_of(recipe_.follow, is_optimizer) ||
                       std::ranges::count(compilation.job.follow, kOptimizerFile) > 0 ||
                       compilation.job.loads_optimizer();
  const LoadedCheckpoint& trained = parts_.empty() ? file : source();
  const std::optional<SideFile> state = trained.file(kTrainerStateFile);
  if (file.has_order || !file.checkpoint->has_data || !follows || !state ||
      !trained.checkpoint->has_data)
    return;
  try {
    const Json config = read_config(*file.checkpoint, kConfigFile).value_or(Json::object());
    const LoadedCheckpoint model = load_weights(compilation.loader.describe_model(config), {});
    std::unordered_set<std::string_view> names;
    for (const Weight& weight : model.weights.items) names.insert(weight.name);
    for (const Weight& weight : file.weights.items) {
      if (!names.contains(weight.name))
        throw BadInput("the model of its config has no " + weight.name);
    }
    learn_from(model, file);
  } catch (const BadInput& error) {
    file.why_no_order = fmt::format(" ({})", error.what());
  }
}

void OpenedRecipe::open_target(Compilation& compilation, bool is_last) {
  const Args keys(recipe_.target, params_);
  std::optional<CheckpointRef> target = is_last ? compilation.job.target : std::nullopt;
  const Span span = target ? Span() : keys.span("path");
  if (!target && !recipe_.is_identity && keys.has("path"))
    target = at(span, [&] { return recipe_.folder.resolve(keys.text("path")); });
  if (!target) return;
  if (const ModelOutput* model = compilation.job.model();
      is_last && model && !model->config.empty())
    model_config_ = &model->config;
  target_file_ = at(span, [&] {
    return load_weights(compilation.loader.open(*target), keys.texts("weights"),
                        std::get_if<Location>(&*target));
  });
  learn_order_from_config(compilation, *target_file_);
  // A saved plan holds to the config that the output takes from its target.
  if (target_file_->checkpoint->has_data) {
    if (const auto config = regraft::model_config(*target_file_->checkpoint)) {
      compilation.values_read[recipe_.name]["the target's config"] = hash_text(dump_json(*config));
    }
  }
  target_ = at(keys.span("unwrap"), [&] {
    return make_target(*target_file_, keys.boolean("unwrap"), compilation.arena.graph);
  });
  if (is_last) compilation.report.checkpoints.push_back(target_file_->row("target"));
}

void OpenedRecipe::define_source_variables(Compilation& compilation) {
  ValuesRead* values_read = &compilation.values_read[recipe_.name];
  source_variables_.define(
      "config",
      [this, given = compilation.job.config] {
        return given ? *given : source().config(source_keys());
      },
      values_read);
  source_variables_.define(
      "entries", [this] { return plain_entries(*source().checkpoint, source().weights); },
      values_read);
  source_variables_.define(
      "inputs",
      [this] {
        Json inputs = Json::object();
        for (const Input& input : recipe_.inputs) {
          const auto part = std::ranges::find(parts_, input.name + ":", &SourcePart::prefix);
          if (part == parts_.end()) continue;
          inputs[input.name] = {
              {"config", part->loaded.config({input.keys, params_})},
              {"entries", plain_entries(*part->loaded.checkpoint, part->loaded.weights)}};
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
