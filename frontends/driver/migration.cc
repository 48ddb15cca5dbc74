#include "frontends/driver/migration.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "engine/core/text.h"
#include "engine/ranks/shards.h"
#include "engine/ranks/shared_output.h"
#include "engine/storage/staging.h"
#include "frontends/driver/output_files.h"
#include "frontends/driver/program.h"
#include "frontends/driver/saved_plan.h"
#include "rules/apply/run_rules.h"
#include "rules/follow/live_optimizer.h"
#include "rules/syntax/reject.h"

namespace regraft {

struct Migration::State {
  Request request;
  FileLoader loader{};
  Report report{};
  std::optional<CompiledPlan> compiled{};
  OutputFiles output_files{};
  std::unique_ptr<ProcessGroup> group{};
  bool prints_report = true;

  void join_process_group();
  void plan();
  ProgramFiles find_recipes();
  void check_values_at_hand(const Plan& plan) const;
  void prepare_output(const CompiledPlan& planned);
  bool is_in_place() const;
  // Applies `allow` to the diagnostics from `first` on, which no recipe has seen, and then
  // --strict.
  void judge_warnings(size_t first);
  bool writes() const { return compiled && report.ok() && !request.dry_run && request.output; }
  bool accept(Diagnostics findings);
  void apply_distributed();
};

void Migration::State::join_process_group() {
  ExecuteOptions& options = request.execution;
  const std::optional<Launch> launch = find_launch(std::getenv);
  if (!launch && request.dry_run) return;
  if (!launch) {
    reject("--distributed needs a launcher, and RANK and WORLD_SIZE are not set",
           "start it with `torchrun --no-python`, srun or mpirun", {}, Code::usage);
  }
  options.local_rank = launch->local_rank;
  group = std::make_unique<ProcessGroup>(
      *launch, std::chrono::seconds(options.rank_timeout_seconds), [&options] {
        if (options.progress) options.progress(0, 0);
      });
  prints_report = group->is_rank_zero();
}

ProgramFiles Migration::State::find_recipes() {
  if (!request.recipe_text) return find_program(request.recipe);
  const std::string name = request.recipe.value_or("recipe");
  loader.put_text(name, *request.recipe_text);
  return {name, {name}};
}

void Migration::State::plan() {
  if (request.execution.distributed) join_process_group();
  if (!request.dry_run && request.sources.empty()) {
    reject("there is no SOURCE to migrate",
           "give a checkpoint after the recipe; only --dry-run needs none", {}, Code::usage);
  }
  if (!request.dry_run && request.output && prints_report)
    finish_interrupted_runs(*request.output, *request.execution.disk);
  std::optional<SavedPlan> saved;
  if (request.plan) saved.emplace(*request.plan).prepare(request, loader);
  const ProgramFiles files = saved ? saved->program() : find_recipes();
  report.recipe = files.name;
  const std::optional<Program> program = parse_program(files, loader, report.diagnostics);
  if (!program) return;
  if (request.sources.empty() && !program->is_chain && !saved) {
    const Recipe& recipe = *program->recipes.front();
    if (!recipe.source.has("like") && !recipe.checks.empty()) {
      fill_from_check(recipe, recipe.checks.front(), request);
    }
  }

  compiled = compile(*program, request, loader, report);
  if (saved) saved->verify(compiled, report);
  if (!compiled || !report.ok()) return;
  if (!request.dry_run) check_values_at_hand(compiled->plan);
  const size_t first_of_output = report.diagnostics.size();
  if (!is_live(request)) prepare_output(*compiled);
  judge_warnings(first_of_output);
  if (request.save_plan && report.ok() && prints_report)
    save_plan(*request.save_plan, files, request, *compiled, loader, report);
}

void Migration::State::check_values_at_hand(const Plan& plan) const {
  std::vector<Expr> values;
  for (const PlannedTensor& tensor : plan.tensors) {
    if (tensor.value) values.push_back(tensor.value);
  }
  for (const Expr node : reachable(values)) {
    const auto* read = std::get_if<op::Read>(&node->op);
    if (!read || loader.sources()[read->source]->checkpoint().has_data) continue;
    throw BadInput(loader.sources()[read->source]->checkpoint().path.string() +
                       " holds no values, only shapes",
                   "give the checkpoint itself, or add --dry-run");
  }
}

bool Migration::State::is_in_place() const {
  const OutputLayout& layout = output_files.layout;
  return std::ranges::any_of(report.checkpoints, [&](const CheckpointRow& row) {
    const auto is_its = [&](const FileLayout& file) {
      std::error_code absent;
      return std::filesystem::equivalent(layout.folder / file.name, row.path, absent);
    };
    return row.role == "source" && std::ranges::any_of(layout.files, is_its);
  });
}

void Migration::State::prepare_output(const CompiledPlan& planned) {
  lay_out_files(planned, request.output, output_files);
  const OutputLayout& layout = output_files.layout;
  for (const FileLayout& file : layout.files) report.output_bytes += file.size_bytes;
  if (!layout.not_stored.empty()) {
    const bool loses_the_only_copy = request.output && is_in_place();
    report.diagnostics.push_back(
        {.severity = loses_the_only_copy ? Severity::error : Severity::warning,
         .code = Code::not_stored,
         .message = fmt::format("the {} output cannot hold: {}", planned.plan.output.format,
                                list_text(layout.not_stored)),
         .help = loses_the_only_copy ? "write to another path, or name them in `output.drop`"
                                     : "if that is intended, name them in `output.drop`, or add "
                                       "`allow: [not-stored]`"});
  }
  if (group) report.notes.push_back(sharing_note(layout.files, group->launch().size));
  const Estimate needs = estimate(planned.plan, loader.sources(), request.execution);
  report.memory_bytes = needs.memory_bytes;
  report.device = needs.device;
  if (!request.dry_run && request.output) check_destination(layout, request.execution.force);
}

void Migration::State::judge_warnings(size_t first) {
  if (compiled) remove_warnings(report.diagnostics, compiled->allowed, first);
  if (!request.strict) return;
  for (Diagnostic& diagnostic : report.diagnostics) diagnostic.severity = Severity::error;
}

bool Migration::State::accept(Diagnostics findings) {
  const size_t first = report.diagnostics.size();
  std::ranges::move(findings, std::back_inserter(report.diagnostics));
  judge_warnings(first);
  return report.ok();
}

void Migration::State::apply_distributed() {
  const bool is_to_write = writes();
  std::optional<SharedOutput> output;
  attempt(report.diagnostics, [&] {
    if (!report.ok()) return;
    Identity identity;
    if (compiled) identity = identify(compiled->plan, output_files.layout, loader.data_files());
    identity.writes = is_to_write;
    agree(*group, identity);
    if (!is_to_write) return;
    output
        .emplace(Work{compiled->plan, loader.sources(), output_files.layout, request.execution},
                 *group)
        .write(identity, [&](Diagnostics findings) { return accept(std::move(findings)); });
  });
  prints_report = group->end(report.diagnostics);
  if (output && output->kept_count() > 0) {
    report.notes.push_back(
        fmt::format("Kept {} of an earlier attempt", counted(output->kept_count(), "shard")));
  }
  output.reset();
  group.reset();
  report.written = is_to_write && report.ok();
}

Migration::Migration(Request request, HeldSources held)
    : state_(std::make_unique<State>(State{std::move(request)})) {
  for (auto& [path, source] : held) state_->loader.put(path, std::move(source));
  attempt(state_->report.diagnostics, [&] { state_->plan(); });
  state_->judge_warnings(state_->report.diagnostics.size());
}

Migration::~Migration() = default;

const Report& Migration::report() const { return state_->report; }

bool Migration::prints_report() const { return state_->prints_report; }

const CompiledPlan* Migration::compiled() const {
  return state_->compiled && report().ok() ? &*state_->compiled : nullptr;
}

const FileLoader& Migration::loader() const { return state_->loader; }

bool Migration::record(Diagnostics findings) { return state_->accept(std::move(findings)); }

void Migration::apply() {
  State& state = *state_;
  Report& report = state.report;
  if (state.group) {
    state.apply_distributed();
    return;
  }
  if (!state.writes() || state.request.execution.distributed) return;
  const auto accept = [&](Diagnostics findings) { return state.accept(std::move(findings)); };
  attempt(report.diagnostics, [&] {
    write_output(state.compiled->plan, state.loader.sources(), state.output_files.layout,
                 state.request.execution, accept);
  });
  report.written = report.ok();
}

}  // namespace regraft
