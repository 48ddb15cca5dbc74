
#include <fmt/format.h>

#include <algorithm>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/diffusers.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/history/chain.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

LoadedCheckpoint open_source(Compilation& compilation, const std::vector<std::string>& entries) {
  const std::vector<CheckpointRef>& sources = compilation.job.sources;
  if (sources.size() != 1) throw FatalError(Code::usage, "give one checkpoint as SOURCE");
  LoadedCheckpoint loaded = load_weights(compilation.loader.open(sources[0]), entries,
                                         std::get_if<Location>(&sources.front()));
  compilation.report.checkpoints.push_back(loaded.row("source"));
  return loaded;
}

void take_order(LoadedCheckpoint& source, const MigratedWeights& planned) {
  std::unordered_map<std::string_view, size_t> places;
  for (const Tensor& tensor : planned.tensors) places.emplace(tensor.name, places.size());
  std::ranges::stable_sort(source.weights.items, {}, [&](const Weight& weight) {
    return places.contains(weight.name) ? places.at(weight.name) : SIZE_MAX;
  });
  source.has_order = planned.order != MigratedWeights::Order::lost;
}

// The config that the checkpoint had before: its own, with the edits that turn `old` into `edited`
// undone. A description's config may be that of a sibling, with the same shapes and other heads.
Json undo_config_edits(Json own, const Json& old, const Json& edited) {
  if (!own.is_object() || !old.is_object() || !edited.is_object()) return old == edited ? own : old;
  for (const auto& [key, value] : edited.items()) {
    if (!old.contains(key)) own.erase(key);
  }
  for (const auto& [key, value] : old.items()) {
    if (!edited.contains(key)) {
      own[key] = value;
    } else if (own.contains(key)) {
      own[key] = undo_config_edits(own[key], value, edited[key]);
    }
  }
  return own;
}

// What was planned rests on `like` for the config keys that the recipes edit, and for entries.
void check_assumed_values(Compilation& compilation, const Compilation& planning,
                          RecipeChain& forward, const LoadedCheckpoint& source,
                          const Json& own_config) {
  const OpenedRecipe& first = *forward.steps().front();
  const auto warn = [&](const std::string& what) {
    compilation.report.diagnostics.push_back(
        {Severity::warning,
         Code::source_mismatch,
         fmt::format(
             "{} of {} is not what `like` leads to, so it may have been migrated in another way",
             what, source.checkpoint->path.string()),
         first.source_keys().span("like"),
         {},
         "describe this model's own old checkpoint, and name that in `like`"});
  };
  const Json planned = model_config(forward.output().builder->output).value_or(own_config);
  const auto read = planning.values_read.find(first.recipe().name);
  if (read == planning.values_read.end()) return;
  const Json entries = plain_entries(*source.checkpoint, source.weights);
  bool reads_config = false;
  for (const auto& [path, value] : read->second) {
    reads_config |= path.starts_with("config/");
    if (!path.starts_with("entries/") || value.is_structured()) continue;
    const Json* own = &entries;
    for (const std::string& key : split(path.substr(path.find('/') + 1), '/'))
      own = own && own->contains(key) ? &(*own)[key] : nullptr;
    if (own && *own != value) warn(path);
  }
  if (reads_config && !own_config.empty() && nlohmann::json(planned) != nlohmann::json(own_config))
    warn("the config");
}

}  // namespace

void take_from_stamp(Compilation& compilation, Recipes recipes, Stamp& stamp) {
  using How = AppliedRecipe::How;
  if (stamp.is_at_start && stamp.recipes.empty() && !recipes.empty()) {
    throw FatalError(Code::changed_recipe,
                     "the source's stamp shows that it has not had " + recipes.back()->name,
                     "leave out --reverse");
  }
  for (auto step = recipes.rbegin(); step != recipes.rend() && !stamp.recipes.empty(); ++step) {
    const Recipe& recipe = **step;
    const AppliedRecipe& applied = stamp.recipes.back();
    if (!recipe.has_form(applied.hash)) {
      const bool is_edited = applied.recipe == recipe.name;
      throw FatalError(
          Code::changed_recipe,
          is_edited
              ? fmt::format("{} has been edited since it was applied to the source", recipe.name)
              : fmt::format("the last recipe applied to the source is {}, not {}", applied.recipe,
                            recipe.name),
          is_edited
              ? fmt::format(
                    "reverse it as it was then or, if it gives the same result, add `{}` to it",
                    replaces_line(&recipe, applied.hash))
              : "reverse that one first",
          {recipe.file});
    }
    if (applied.how != How::assumed) {
      compilation.stamped_params[&recipe] =
          applied.how == How::declared ? Json() : parse_json(applied.params, "the stamp");
    }
    stamp.recipes.pop_back();
  }
}

MigratedCheckpoint run_backwards(Compilation& compilation, Recipes recipes) {
  const Job& job = compilation.job;
  Report& report = compilation.report;
  const Span& like = recipes.front()->source.span("like");
  if (!recipes.front()->source.has("like")) {
    throw FatalError(Code::usage, "--reverse needs `source.like`, to know what to go back to",
                     "describe an old checkpoint with `migrate describe`, and name that there",
                     like);
  }
  Job forward_job = job;
  forward_job.output = FileOutput();
  forward_job.target.reset();
  forward_job.dry_run = forward_job.again = true;
  Report forward_report;
  Compilation planning{forward_job, compilation.loader,        forward_report, compilation.arena,
                       {},          compilation.stamped_params};
  auto forward = std::make_unique<RecipeChain>(planning, recipes, RecipeSource());
  const auto has_failed = [&] {
    std::ranges::copy_if(forward_report.diagnostics, std::back_inserter(report.diagnostics),
                         [](const Diagnostic& each) { return each.severity == Severity::error; });
    return has_errors(report.diagnostics);
  };
  if (has_failed()) return {};
  LoadedCheckpoint source = open_source(compilation, forward->steps().back()->written_entries());

  // Plan again from the checkpoint's own config.
  LoadedCheckpoint old = forward->steps().front()->source();
  Checkpoint with_own_config = *old.checkpoint;
  const std::optional<SideFile> own_file = source.file(kConfigFile);
  Json own_config =
      own_file ? *read_config({.side_files = {*own_file}}, kConfigFile) : Json::object();
  if (source.checkpoint->format == kPipelineFormat) own_config = *model_config(*source.checkpoint);
  for (const auto& [key, name] : config_files(with_own_config, with_own_config.format)) {
    const std::optional<SideFile> file = source.file(name);
    if (!file || !with_own_config.side_file(name) ||
        !forward->steps().front()->parts().front().prefix.empty())
      continue;
    const Json own = *read_config({.side_files = {*file}}, name);
    const Json described = read_config(with_own_config, name).value_or(Json::object());
    const Json edited = read_config(forward->output().builder->output, name).value_or(described);
    *std::ranges::find(with_own_config.side_files, name, &SideFile::name) = {
        name, {}, dump_json(undo_config_edits(own, described, edited), 2) + "\n"};
    old.checkpoint = &with_own_config;
  }
  if (old.checkpoint == &with_own_config) {
    forward = std::make_unique<RecipeChain>(planning, recipes, old);
    if (has_failed()) return {};
  }
  check_assumed_values(compilation, planning, *forward, source, own_config);

  const MigratedWeights& planned = forward->output().weights;
  const OpenedRecipe& first = *forward->steps().front();
  std::ranges::move(compare_signatures(signatures_of(source), signatures_of(planned),
                                       {.actual = source.checkpoint->path.string(),
                                        .expected = "the recipe's result",
                                        .span = like,
                                        .ignores_wrappers = false}),
                    std::back_inserter(report.diagnostics));
  if (has_errors(report.diagnostics)) return {};
  if (!source.has_order) take_order(source, planned);
  std::optional<LoadedCheckpoint> spare;
  if (job.target) {
    spare = load_weights(compilation.loader.open(*job.target), first.weight_entries(),
                         std::get_if<Location>(&*job.target));
    report.checkpoints.push_back(spare->row("target"));
  }

  const Transform inversion = inverse_of(compilation, *forward, planned, spare ? &*spare : nullptr);
  AssembleOptions options{.target = &old, .dependents = {inversion}};
  if (!old.checkpoint->weights_stand_alone && old.weights.entry != "/")
    options.weights_entry = old.weights.entry;
  for (const auto& step : forward->steps()) {
    options.dependents.add(*step);
    Moves& back = *options.moves.insert(options.moves.begin(), moves_of(step->output_keys()));
    for (auto& [from, to] : back) std::swap(from, to);
    for (const std::string_view key : {"set", "classes", "config"}) {
      // The old config comes from `like`, if that has one.
      if (step->output_keys().value(key).empty() ||
          (key == "config" && (!own_file || old.checkpoint->side_file(kConfigFile))))
        continue;
      report.diagnostics.push_back(
          {Severity::warning,
           Code::irreversible,
           fmt::format("`output.{}` of {} is not undone", key, step->recipe().name),
           step->output_keys().span(key),
           {},
           "undo it with a recipe of its own, or add `allow: [irreversible]`"});
    }
  }
  MigratedCheckpoint output = assemble(
      compilation, source,
      inversion(origins_of({{source}}, compilation.arena.graph), report.diagnostics), options);
  for (const auto& step : forward->steps())
    remove_warnings(report.diagnostics, allowed_warnings(step->keys()));
  return output;
}

MigratedCheckpoint copy_through(Compilation& compilation, const Recipe& next) {
  const LoadedCheckpoint source =
      open_source(compilation, BoundRecipe(compilation, next).weight_entries());
  MigratedWeights result{
      .origins = origins_of({{source}}, compilation.arena.graph),
      .order = source.has_order ? MigratedWeights::Order::known : MigratedWeights::Order::lost};
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    result.tensors.push_back(untouched(result.origins[i], i));
  }
  return assemble(compilation, source, std::move(result), {.keeps_modules = true});
}

}  // namespace regraft
