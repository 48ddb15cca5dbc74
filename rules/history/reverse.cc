
#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/transformers.h"
#include "engine/core/text.h"
#include "rules/history/chain.h"
#include "rules/parse/sections.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

LoadedCheckpoint open_written(Compilation& compilation, const BoundRecipe& writer) {
  const std::vector<CheckpointRef>& sources = compilation.job.sources;
  if (sources.size() != 1) throw FatalError(Code::usage, "give one checkpoint as SOURCE");
  LoadedCheckpoint loaded =
      load_weights(compilation.loader.open(sources[0]), writer.written_entries(),
                   std::get_if<Location>(&sources.front()));
  compilation.report.checkpoints.push_back(loaded.row("source"));
  return loaded;
}

// A folder stores one name of a tie, so the other may be absent.
Diagnostics check_against_plan(const LoadedCheckpoint& source, const MigratedWeights& planned,
                               const Span& span) {
  const std::vector<Signature> actual = signatures_of(source);
  std::unordered_set<std::string_view> present;
  for (const Signature& each : actual) present.insert(each.name);
  std::unordered_set<uint64_t> stored;
  for (const Tensor& tensor : planned.tensors) {
    if (tensor.value && present.contains(tensor.name)) stored.insert(tensor.tie());
  }
  std::vector<Signature> expected;
  for (const Tensor& tensor : planned.tensors) {
    if (!tensor.value || (!present.contains(tensor.name) && stored.contains(tensor.tie())))
      continue;
    expected.push_back({tensor.name, {tensor.value->dtype, tensor.value->shape}});
  }
  return compare_signatures(actual, expected,
                            {.actual = source.checkpoint->path.string(),
                             .expected = "the recipe's result",
                             .span = span,
                             .ignores_wrappers = false});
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
  const Json planned =
      read_config(forward.output().builder->output, kConfigFile).value_or(own_config);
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

void take_params_from_stamp(Compilation& compilation, Recipes recipes) {
  if (compilation.job.sources.size() != 1) return;
  const Checkpoint& source = *compilation.loader.open(compilation.job.sources.front()).checkpoint;
  auto applied = source.stamp.rbegin();
  for (auto step = recipes.rbegin(); step != recipes.rend() && applied != source.stamp.rend();
       ++step, ++applied) {
    const Recipe& recipe = **step;
    if (applied->hash != recipe.hash) {
      const bool is_edited = applied->recipe == recipe.name;
      throw FatalError(
          Code::changed_recipe,
          is_edited ? fmt::format("{} has been edited since it was applied to {}", recipe.name,
                                  source.path.string())
                    : fmt::format("the last recipe applied to {} is {}, not {}",
                                  source.path.string(), applied->recipe, recipe.name),
          is_edited ? "reverse it with the recipe as it was then" : "reverse that one first",
          {recipe.file});
    }
    compilation.stamped_params[&recipe] = parse_json(applied->params, "the stamp");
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
  LoadedCheckpoint source = open_written(compilation, *forward->steps().back());

  // Plan again from the checkpoint's own config.
  LoadedCheckpoint old = forward->steps().front()->source();
  Checkpoint with_own_config = *old.checkpoint;
  const std::optional<SideFile> own_file = source.file(kConfigFile);
  const Json own_config =
      own_file ? *read_config({.side_files = {*own_file}}, kConfigFile) : Json::object();
  if (own_file && with_own_config.side_file(kConfigFile) &&
      forward->steps().front()->parts().front().prefix.empty()) {
    const Json described = read_config(with_own_config, kConfigFile).value_or(Json::object());
    const Json edited =
        read_config(forward->output().builder->output, kConfigFile).value_or(described);
    *std::ranges::find(with_own_config.side_files, kConfigFile, &SideFile::name) = {
        kConfigFile, {}, dump_json(undo_config_edits(own_config, described, edited), 2) + "\n"};
    old.checkpoint = &with_own_config;
    forward = std::make_unique<RecipeChain>(planning, recipes, old);
    if (has_failed()) return {};
  }
  check_assumed_values(compilation, planning, *forward, source, own_config);

  const MigratedWeights& planned = forward->output().weights;
  const OpenedRecipe& first = *forward->steps().front();
  std::ranges::move(check_against_plan(source, planned, like),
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
  for (const auto& step : forward->steps()) options.dependents.add(*step);
  MigratedCheckpoint output = assemble(
      compilation, source,
      inversion(origins_of({{source}}, compilation.arena.graph), report.diagnostics), options);
  Stamp& stamp = output.builder->output.stamp;
  stamp.resize(stamp.size() - std::min(stamp.size(), recipes.size()));
  for (const auto& step : forward->steps())
    remove_warnings(report.diagnostics, allowed_warnings(step->keys()));
  return output;
}

MigratedCheckpoint copy_through(Compilation& compilation, const Recipe& last) {
  const LoadedCheckpoint source = open_written(compilation, BoundRecipe(compilation, last));
  MigratedWeights result{
      .origins = origins_of({{source}}, compilation.arena.graph),
      .order = source.has_order ? MigratedWeights::Order::known : MigratedWeights::Order::lost};
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    result.tensors.push_back(untouched(result.origins[i], i));
  }
  return assemble(compilation, source, std::move(result), {});
}

}  // namespace regraft
