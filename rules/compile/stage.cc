#include "rules/compile/stage.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "rules/apply/checks.h"
#include "rules/apply/match_target.h"
#include "rules/apply/run_rules.h"
#include "rules/sources/target.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

bool changes_anything(const MigratedWeights& result) {
  const auto is_kept = [&](const Tensor& tensor) {
    const std::vector<int>& origins = tensor.lineage.origin_list();
    return origins.size() == 1 && tensor.name == result.origins[origins[0]].name &&
           tensor.value == result.origins[origins[0]].value;
  };
  return result.tensors.size() != result.origins.size() ||
         !std::ranges::all_of(result.tensors, is_kept);
}

// Object keys are searched one by one, so add these without a search.
Json shapes_of(const MigratedWeights& result) {
  Json shapes = Json::object();
  for (const Tensor& tensor : result.tensors) {
    if (tensor.value)
      shapes.get_ref<Json::object_t&>().emplace_back(tensor.name, tensor.value->shape);
  }
  return shapes;
}

}  // namespace

Stage::Stage(Compilation& compilation, const Recipe& recipe)
    : compilation_(compilation), recipe_(recipe), params_(recipe, facts_) {
  params_.take_from(compilation.job);
}

std::string Stage::description() const {
  const Args keys(recipe_.keys, params_);
  return keys.has("description") ? keys.text("description") : "";
}

std::vector<std::string> Stage::weight_entries() const {
  const std::optional<std::string>& chosen = compilation_.job.weights;
  return chosen ? std::vector{*chosen} : source_keys().texts("weights");
}

std::vector<std::string> Stage::written_entries() const {
  std::vector<std::string> entries = weight_entries();
  const Json* moved = recipe_.output.constant("weights");
  if (moved && !compilation_.job.weights) entries.insert(entries.begin(), text_of(*moved));
  return entries;
}

std::vector<LoadedCheckpoint> Stage::open(const std::vector<Path>& paths) const {
  if (paths.empty() && !source_keys().has("like")) {
    reject("there is no source to plan from",
           "give a checkpoint or a description as SOURCE, or name a description in `source.like`",
           {recipe_.file}, Code::usage);
  }
  return open_files(compilation_, paths, source_keys(), recipe_.folder, weight_entries());
}

void Stage::open_everything(std::vector<LoadedCheckpoint> files, Place place) {
  Report& report = compilation_.report;
  std::ranges::move(check_against_like(compilation_, files, source_keys(), recipe_.folder),
                    std::back_inserter(report.diagnostics));
  for (size_t i = 0; place.is_first && i < files.size(); ++i) {
    report.checkpoints.push_back(files[i].row("source"));
  }
  is_absent_ = files.empty();
  parts_ = combine_files(compilation_, std::move(files), source_keys());
  for (size_t i = 0; !is_absent_ && i < recipe_.inputs.size(); ++i) {
    const Input& input = recipe_.inputs[i];
    parts_.push_back(open_input(compilation_, input, params_));
    report.checkpoints.push_back(parts_.back().loaded.row("input " + input.name));
  }
  if (!is_absent_) define_facts();

  const Args keys(recipe_.target, params_);
  std::optional<Path> path = place.is_last ? compilation_.job.target : std::nullopt;
  const Span span = path ? Span() : keys.span("path");
  if (!path && keys.has("path")) path = (recipe_.folder / keys.text("path")).lexically_normal();
  if (!path) return;
  target_file_ = at(span, [&] {
    return load_weights(compilation_.loader.open(*path), keys.texts("weights"), *path);
  });
  target_ = at(keys.span("unwrap"), [&] {
    return make_target(*target_file_, keys.boolean("unwrap"), compilation_.arena.graph);
  });
  if (place.is_last) report.checkpoints.push_back(target_file_->row("target"));
}

void Stage::define_facts() {
  ValuesRead* values_read = &compilation_.values_read[recipe_.name];
  facts_.define("config", [this] { return source().config(source_keys()); }, values_read);
  facts_.define(
      "entries", [this] { return plain_entries(*source().checkpoint, source().weights); },
      values_read);
  facts_.define(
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

MigratedWeights Stage::transform(std::vector<SourceTensor> origins, Diagnostics& diagnostics) {
  const Args keys(recipe_.keys, params_);
  Workspace workspace{compilation_.arena, diagnostics, target_ ? &*target_ : nullptr,
                      compilation_.job.seed.value_or(keys.integer("seed")),
                      commonest_float(values_of(origins)).value_or(DType::float32)};
  for (int i = 0; i < std::ssize(origins); ++i) {
    const SourceTensor& origin = origins[i];
    if (workspace.tensors.find(origin.name) != workspace.tensors.end()) {
      reject("two source tensors are named " + origin.name, "rename the input", {},
             Code::collision);
    }
    workspace.tensors.insert(workspace.tensors.end(), untouched(origin, i));
  }
  run_rules(recipe_, params_, facts_, workspace);
  MigratedWeights result{.origins = std::move(origins), .has_order = source().has_order};
  match_target(workspace, keys, recipe_.inputs, result);
  return result;
}

MigratedWeights Stage::take_all_from_target() {
  const Span& span = recipe_.source.span("absent");
  if (!target_ || !target_file_) {
    reject("no source was found, and there is no target to start from", "give one with --target",
           span, Code::bad_input);
  }
  Diagnostics& diagnostics = compilation_.report.diagnostics;
  diagnostics.push_back({Severity::warning, Code::absent,
                         "no source was found, so every tensor is the target's own", span});
  parts_ = {{*target_file_}};
  define_facts();
  Workspace workspace{compilation_.arena, diagnostics, &*target_};
  for (size_t i = 0; i < target_->tensors.size(); ++i) {
    const TargetTensor& wanted = target_->tensors[i];
    Tensor tensor{wanted.name, wanted.value, {}, wanted.first_twin, wanted.buffer};
    if (!wanted.value) tensor.extra = target_file_->weights.items[i].value;
    workspace.record(tensor, span, "initialize", "the target's value");
    workspace.tensors.insert(workspace.tensors.end(), std::move(tensor));
  }
  MigratedWeights result;
  match_target(workspace, {recipe_.keys, params_}, {}, result);
  return result;
}

void Stage::review(const MigratedWeights& result, size_t first_diagnostic) {
  Diagnostics& diagnostics = compilation_.report.diagnostics;
  check_ties(result, diagnostics);
  check_bias_order(result, diagnostics);
  if (!is_absent_) check_copied(result, {recipe_.keys, params_}, diagnostics);
  if (target_ && !target_->has_data)
    check_target_values(result, *target_, compilation_.job.dry_run, diagnostics);

  const Stamp& stamp = source().checkpoint->stamp;
  const auto is_this = [&](const AppliedRecipe& applied) {
    return applied.hash == recipe_.hash && applied.params == params_.as_json();
  };
  if (compilation_.job.again || is_absent_ || std::ranges::none_of(stamp, is_this)) return;
  // Whatever else is wrong follows from this.
  const auto own = diagnostics.begin() + static_cast<ptrdiff_t>(first_diagnostic);
  if (!changes_anything(result) && !has_errors({own, diagnostics.end()})) return;
  diagnostics.erase(own, diagnostics.end());
  reject(fmt::format("{} was made by {}, with these params", source().checkpoint->path.string(),
                     recipe_.name),
         "use it as it is, or run the recipe on it once more with --again", {},
         Code::already_applied);
}

Outcome Stage::assemble_output(MigratedWeights result, Place place) {
  const auto reads_shapes = [](const Argument& argument) {
    return std::ranges::count(argument.names_used(), "shapes") > 0;
  };
  if (std::ranges::any_of(recipe_.output.all(), reads_shapes)) {
    facts_.define("shapes", [shapes = Operand(shapes_of(result))] { return shapes.data(); });
  }
  // The epoch that names a file is no part of what a saved plan holds fixed.
  facts_.define("entries",
                [this] { return plain_entries(*source().checkpoint, source().weights); });
  const Args keys(recipe_.output, params_);
  const Transform again = [this](std::vector<SourceTensor> origins, Diagnostics& diagnostics) {
    return transform(std::move(origins), diagnostics);
  };
  Outcome outcome =
      assemble(compilation_, std::move(result),
               {source(), target_file_ ? &*target_file_ : nullptr, keys, recipe_.folder, again,
                followed(), carried(), std::nullopt, place.is_last});
  outcome.builder->output.stamp.push_back({recipe_.name, params_.as_json(), recipe_.hash});
  return outcome;
}

Outcome Stage::run(std::vector<LoadedCheckpoint> files, Place place) {
  Report& report = compilation_.report;
  const size_t first_diagnostic = report.diagnostics.size();
  params_.check_all_set();
  open_everything(std::move(files), place);
  MigratedWeights result =
      is_absent_ ? take_all_from_target()
                 : transform(origins_of(parts_, compilation_.arena.graph), report.diagnostics);
  review(result, first_diagnostic);
  Outcome outcome = assemble_output(std::move(result), place);
  remove_warnings(report.diagnostics, allowed(), first_diagnostic);
  return outcome;
}

std::vector<FollowItem> Stage::followed() const {
  std::vector<FollowItem> items;
  for (const Arguments& item : recipe_.follow) {
    const Args keys(item, params_);
    items.push_back(
        {keys.text("entry"),
         {keys.patterns("groups"), keys.text("order") == "sorted", item.span("entry")}});
  }
  return items;
}

std::vector<std::string> Stage::carried() const {
  return Args(recipe_.output, params_).texts("carry");
}

std::vector<Code> Stage::allowed() const { return allowed_warnings(recipe_, params_); }

}  // namespace regraft
