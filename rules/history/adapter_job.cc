#include "rules/history/adapter_job.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/conventions/quantization.h"
#include "engine/conventions/transformers.h"
#include "rules/adapters/adapters.h"
#include "rules/syntax/reject.h"

namespace regraft {

AdapterJob::AdapterJob(const Program& program, const Job& job, const Location& adapter,
                       CheckpointLoader& loader)
    : program_(program),
      job_(job),
      adapter_(load_weights(loader.open(adapter), {}, &adapter)),
      stamp_(read_stamp(*adapter_.checkpoint)) {
  if (program.is_chain) version_ = read_steps(program, stamp_, adapter.string()).version;
}

Job AdapterJob::for_base() const {
  Job job = job_;
  job.adapter.reset();
  job.output = FileOutput{};
  job.follow = job.drop = job.carry = {};
  job.dry_run = job.plans_base_of_adapter = true;
  if (job.sources.empty() && !job.at && !job.from && version_.value_or(0) > 0)
    job.at = program_.step_before(version_.value_or(0)).name;
  return job;
}

// Shapes often stay the same, so only the stamp can tell that the adapter is at another version
// than its base.
void AdapterJob::check_position(Recipes steps, const Position& start) const {
  const std::string path = adapter_.checkpoint->path.string();
  if (version_ && *version_ != start.version) {
    throw FatalError(Code::adapter,
                     fmt::format("{} has {} of the chain's steps, and its base has {}", path,
                                 *version_, start.version),
                     "give the base that the adapter is for");
  }
  if (program_.is_chain || job_.again || job_.reverse) return;
  const auto is_it = [&](const AppliedRecipe& applied) {
    return steps.front()->has_form(applied.hash);
  };
  if (std::ranges::none_of(stamp_.recipes, is_it)) return;
  throw FatalError(Code::already_applied,
                   fmt::format("{} was made by {}", path, steps.front()->name),
                   "use it as it is, or run the recipe on it once more with --again");
}

MigratedCheckpoint AdapterJob::follow(Compilation& compilation, Recipes steps,
                                      const Position& start, const MigratedCheckpoint& base) const {
  check_position(steps, start);
  Report& report = compilation.report;
  report.entries.clear();
  report.reversibility.reset();
  std::erase_if(report.diagnostics,
                [](const Diagnostic& each) { return each.code == Code::needs_values; });
  for (CheckpointRow& row : report.checkpoints) {
    if (row.role == "source") row.role = "base";
    if (row.role == "target") row.role = "new base";
  }
  report.checkpoints.push_back(adapter_.row("source"));

  const BoundRecipe first(compilation,
                          steps.empty() ? program_.step_before(start.version) : *steps.front());
  const LoadedCheckpoint old = first.open(compilation, job_.sources).front();
  const Json old_config = old.config(first.source_keys());
  const Json config =
      read_config(base.builder->output, kConfigFile)
          .value_or(old.checkpoint->side_file(kConfigFile) ? Json::object() : old_config);
  // Only one step forwards has a view of the weights that codes stand for.
  const MigratedWeights& weights =
      steps.size() <= 1 && !job_.reverse ? base.weights.as_plain() : base.weights;
  const auto is_part = [](const SourceTensor& each) {
    return each.value && (is_name_of_a_part(each.name) || is_float8(each.value->dtype) ||
                          is_block_type(each.value->dtype));
  };
  if (&weights == &base.weights &&
      (!quantization_places(old_config).empty() || base.weights.plain_view) &&
      std::ranges::any_of(weights.origins, is_part)) {
    throw FatalError(Code::adapter,
                     "an adapter follows a quantized base only one step at a time, and forwards",
                     "give the base as plain weights, or run each step with --to");
  }
  const size_t known = report.diagnostics.size();
  MigratedCheckpoint output = follow_base(compilation, {weights, old_config, config}, adapter_);
  for (const auto& step : steps)
    remove_warnings(report.diagnostics, allowed_warnings(BoundRecipe(compilation, *step).keys()),
                    known);
  return output;
}

}  // namespace regraft
