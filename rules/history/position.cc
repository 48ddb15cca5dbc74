#include <fmt/format.h>

#include <algorithm>

#include "engine/core/text.h"
#include "rules/history/chain.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// Places one checkpoint by its names and shapes.
class ShapeFit {
 public:
  ShapeFit(Versions& versions, Compilation& trial, CheckpointRef source)
      : versions_(versions),
        chain_(versions.chain()),
        trial_(trial),
        source_(std::move(source)),
        path_(trial.loader.open(source_).checkpoint->path.string()) {}

  // Empty if the chain does not tell what that version holds.
  std::optional<Diagnostics> differences(size_t version) {
    const std::vector<Signature>* wanted = versions_[version];
    if (!wanted) return std::nullopt;
    const bool is_last = version == chain_.recipes.size();
    const BoundRecipe step(trial_,
                           is_last ? chain_.step_before(version) : *chain_.recipes[version]);
    Diagnostics found;
    attempt<FatalError>(found, [&] {
      const LoadedCheckpoint loaded = load_weights(
          trial_.loader.open(source_), is_last ? step.written_entries() : step.weight_entries());
      found = compare_signatures(signatures_of(loaded), *wanted,
                                 {path_, versions_.name_of(version), {}, std::nullopt});
    });
    return found;
  }

  std::vector<size_t> fitting_versions() {
    std::vector<size_t> fitting;
    for (size_t version = 0; version <= chain_.recipes.size(); ++version) {
      const std::optional<Diagnostics> found = differences(version);
      if (found && !has_errors(*found)) fitting.push_back(version);
    }
    return fitting;
  }

  size_t only_version() {
    std::vector<size_t> fitting = fitting_versions();
    if (fitting.empty()) throw_fits_none();
    if (fitting.size() == 1) add_unknown_neighbours(fitting);
    // Dtypes tell the two sides of a cast apart. Training may save in another dtype, so they are
    // not trusted to tell whether any other step has run.
    std::vector<size_t> exact = fitting;
    std::erase_if(exact, [&](size_t version) {
      return !versions_[version] || !differences(version)->empty();
    });
    bool are_casts = exact.size() == 1;
    for (size_t step = fitting.front(); are_casts && step < fitting.back(); ++step)
      are_casts = effect_of(step) == Effect::casts;
    if (fitting.size() == 1 || are_casts) return are_casts ? exact.front() : fitting.front();
    throw_ambiguous("has no stamp of this chain, and fits several versions: " + names_of(fitting));
  }

  std::string names_of(const std::vector<size_t>& some) const {
    std::vector<std::string> names;
    for (const size_t version : some) names.push_back(versions_.name_of(version));
    return list_text(names, 4);
  }

  [[noreturn]] void throw_ambiguous(const std::string& problem) const {
    throw FatalError(Code::ambiguous_start, path_ + " " + problem,
                     "name the last step that it has with --at, or say `--at start`; and let "
                     "training save `regraft.stamp(chain)` under the entry regraft");
  }

 private:
  enum class Effect : uint8_t { casts, values, other };

  // What a step would do to this checkpoint.
  Effect effect_of(size_t step) {
    Diagnostics& found = trial_.report.diagnostics;
    found.clear();
    const OpenedRecipe recipe(trial_, *chain_.recipes[step], std::vector{source_}, false);
    const MigratedWeights result =
        apply_rules(trial_, recipe, origins_of(recipe.parts(), trial_.arena.graph), found);
    std::erase_if(found, [](const Diagnostic& each) { return each.code == Code::dtype; });
    if (has_errors(found) ||
        has_errors(compare_signatures(signatures_of(result), signatures_of(recipe.source()), {})))
      return Effect::other;
    return WeightChanges(result, Parameters(result)).any() ? Effect::values : Effect::casts;
  }

  // A version that the chain does not describe fits too, if the step to it keeps names and shapes.
  void add_unknown_neighbours(std::vector<size_t>& fitting) {
    const size_t version = fitting.front();
    if (version < chain_.recipes.size() && !versions_[version + 1] &&
        effect_of(version) != Effect::other)
      fitting.push_back(version + 1);
    if (version > 0 && !versions_[version - 1] && effect_of(version - 1) != Effect::other)
      fitting.insert(fitting.begin(), version - 1);
  }

  [[noreturn]] void throw_fits_none() {
    std::optional<std::vector<std::string>> nearest;
    std::string name;
    for (size_t version = 0; version <= chain_.recipes.size(); ++version) {
      std::vector<std::string> messages;
      for (const Diagnostic& each : differences(version).value_or(Diagnostics())) {
        // Weights that were not found are no nearer than any that were.
        if (each.code == Code::ambiguous_weights && !nearest) name = each.message;
        if (each.severity == Severity::error && each.code != Code::ambiguous_weights)
          messages.push_back(each.message);
      }
      if (messages.empty() || (nearest && nearest->size() < messages.size())) continue;
      nearest = std::move(messages);
      name = versions_.name_of(version);
    }
    if (!nearest && !name.empty())
      throw FatalError(Code::ambiguous_weights, name,
                       "name its entry with `source.weights` or --weights");
    if (!nearest)
      throw_ambiguous("has no stamp of this chain, and no step has a `source.like` to place it by");
    throw_ambiguous(fmt::format(
        "has no stamp of this chain, and fits no version. The nearest is {}, with {}: {}", name,
        counted(std::ssize(*nearest), "difference"), nearest->front()));
  }

  Versions& versions_;
  const Program& chain_;
  Compilation& trial_;
  CheckpointRef source_;
  std::string path_;
};

class Locator {
 public:
  Locator(Versions& versions, Compilation& trial, Report& report)
      : versions_(versions),
        chain_(versions.chain()),
        trial_(trial),
        job_(trial.job),
        report_(report) {}

  std::vector<CheckpointRef> find_sources() const {
    std::vector<CheckpointRef> found;
    const BoundRecipe first(trial_,
                            chain_.recipes.empty() ? *chain_.blank : *chain_.recipes.front());
    for (const CheckpointRef& source : job_.sources) {
      const auto* given = std::get_if<Location>(&source);
      if (!given) found.push_back(source);
      if (given)
        std::ranges::copy(find_checkpoints(*given, first.source_keys(), trial_.loader),
                          std::back_inserter(found));
    }
    return found;
  }

  // The version that the job's options name.
  std::optional<size_t> said() const {
    if (job_.at) return chain_.version_at(*job_.at);
    if (job_.reverse) return job_.to ? std::optional(chain_.index_of(*job_.to) + 1) : std::nullopt;
    return job_.from ? std::optional(chain_.index_of(*job_.from)) : std::nullopt;
  }

  Position locate(const CheckpointRef& source) {
    const Checkpoint& checkpoint = *trial_.loader.open(source).checkpoint;
    ShapeFit fit(versions_, trial_, source);
    const bool is_told = job_.at || (job_.from && !job_.reverse && !job_.is_from_assumed);
    std::optional<Position> position;
    try {
      if (!is_told) position = find_out(checkpoint, fit);
    } catch (const FatalError& error) {
      if (!said() || error.diagnostic.code != Code::ambiguous_start) throw;
    }
    if (!position) position = take_as_said(checkpoint);
    if (position->version == (job_.to ? chain_.index_of(*job_.to) + 1 : chain_.recipes.size())) {
      const bool has_target =
          position->version == 0 || chain_.step_before(position->version).target.has("path");
      for (Diagnostic& each : fit.differences(position->version).value_or(Diagnostics())) {
        if (each.code == Code::dtype) continue;  // Training saves in a dtype of its own.
        if (!has_target)
          each = {Severity::warning, Code::source_mismatch, each.message, {}, each.tensor};
        position->differences.push_back(std::move(each));
      }
    }
    return *position;
  }

 private:
  Position find_out(const Checkpoint& checkpoint, ShapeFit& fit) {
    StampReading reading = read_steps(chain_, read_stamp(checkpoint), checkpoint.path.string());
    if (has_errors(reading.problems)) throw FatalError(reading.problems.front());
    const size_t version = reading.version ? *reading.version : fit.only_version();
    if (reading.version && has_errors(fit.differences(version).value_or(Diagnostics()))) {
      if (const std::vector<size_t> others = fit.fitting_versions(); !others.empty()) {
        fit.throw_ambiguous(fmt::format(
            "is stamped as {}, but fits only {}, as if training had copied an old stamp",
            versions_.name_of(version), fit.names_of(others)));
      }
    }
    std::ranges::move(reading.problems, std::back_inserter(report_.diagnostics));
    // A stamp that is not complete tells nothing of the steps before its first.
    const auto first =
        static_cast<size_t>(std::ranges::find(reading.has, true) - reading.has.begin());
    assume_steps(chain_, version, reading,
                 [&](size_t step) { return !reading.is_complete && step < first; });
    for (size_t step = 0; step < version; ++step) {
      if (reading.has[step]) continue;
      warn_of_skipped(step, checkpoint.path.string() + " has later steps, but not",
                      "if the steps do not depend on their order, apply that one by itself: "
                      "migrate STEP CHECKPOINT -o OUTPUT");
    }
    return {version, std::move(reading.stamp)};
  }

  Position take_as_said(const Checkpoint& checkpoint) {
    const size_t version = said().value();
    const size_t end = job_.to ? chain_.index_of(*job_.to) + 1 : chain_.recipes.size();
    const std::string path = checkpoint.path.string();
    std::optional<StampReading> own;
    for (const auto& [place, stamp] : stamp_copies(checkpoint)) {
      StampReading reading = read_steps(chain_, stamp, path);
      for (size_t step = version; step < end && !job_.again && !job_.reverse; ++step) {
        if (!reading.has[step] && !(job_.at && reading.has_edited[step])) continue;
        throw FatalError(Code::already_applied,
                         fmt::format("{} has {} already", path, chain_.recipes[step]->name),
                         "start after it, or run it once more with --again");
      }
      if (!own) own = std::move(reading);
    }
    if (!own) own = read_steps(chain_, {}, path);
    for (size_t step = own->version.value_or(version);
         !job_.at && own->problems.empty() && step < version; ++step) {
      warn_of_skipped(step, fmt::format("the stamp of {} lacks a step before --from:", path),
                      "if the checkpoint has it, say so with --at");
    }
    // Steps of this chain that it has no more would be doubted at every run.
    if (own->version.value_or(0) == 0)
      std::erase_if(own->stamp.recipes,
                    [&](const AppliedRecipe& each) { return each.chain == chain_.chain_name; });
    assume_steps(chain_, version, *own, [](size_t) { return true; });
    return {version, std::move(own->stamp)};
  }

  void warn_of_skipped(size_t step, const std::string& lead, std::string help) {
    const Recipe& recipe = *chain_.recipes[step];
    report_.diagnostics.push_back({Severity::warning,
                                   Code::skipped_step,
                                   lead + " " + recipe.name,
                                   {recipe.file},
                                   {},
                                   std::move(help)});
  }

  Versions& versions_;
  const Program& chain_;
  Compilation& trial_;
  const Job& job_;
  Report& report_;
};

std::string stem_of(const Recipe& step) { return Path(step.name).stem(); }

}  // namespace

size_t Program::index_of(const std::string& step) const {
  std::vector<std::string> stems;
  for (const auto& recipe : recipes) {
    if (step == stems.emplace_back(stem_of(*recipe)) || step == recipe->name)
      return stems.size() - 1;
  }
  throw FatalError(Code::usage, "the chain has no recipe " + step, spelling_help(step, stems));
}

size_t Program::version_at(const std::string& step) const {
  const auto is_named_so = [&](const auto& recipe) { return stem_of(*recipe) == step; };
  return step == "start" && std::ranges::none_of(recipes, is_named_so) ? 0 : index_of(step) + 1;
}

Position locate(Versions& versions, const Job& job, CheckpointLoader& loader, Report& report) {
  const Program& chain = versions.chain();
  Job dry_job = job;
  dry_job.dry_run = true;
  Report scratch;
  Arena arena;
  Compilation trial{dry_job, loader, scratch, arena};
  Locator locator(versions, trial, report);
  const std::vector<CheckpointRef> sources = locator.find_sources();
  if (sources.empty()) {
    StampReading reading = read_steps(chain, {}, "");
    const size_t version = locator.said().value_or(job.reverse ? chain.recipes.size() : 0);
    assume_steps(chain, version, reading, [](size_t) { return true; });
    return {version, std::move(reading.stamp)};
  }
  const auto path_of = [&](const CheckpointRef& source) {
    return loader.open(source).checkpoint->path.string();
  };
  report.position = {path_of(sources.front())};
  Position position = locator.locate(sources.front());
  for (const CheckpointRef& other : std::span(sources).subspan(1)) {
    const size_t version = locator.locate(other).version;
    if (version == position.version) continue;
    throw FatalError(
        Code::ambiguous_start,
        fmt::format("{} is {}, but {} is {}", path_of(sources.front()),
                    versions.name_of(position.version), path_of(other), versions.name_of(version)),
        "bring them to one version first, with `migrate upgrade`");
  }
  if (position.version > 0) report.position->at = stem_of(chain.step_before(position.version));
  report.position->pending.emplace();
  for (const auto& step : Recipes(chain.recipes).subspan(position.version))
    report.position->pending->push_back(stem_of(*step));
  return position;
}

}  // namespace regraft
