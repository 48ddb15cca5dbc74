#include "frontends/driver/migration.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "engine/conventions/weight_files.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/formats.h"
#include "engine/ranks/shards.h"
#include "engine/ranks/shared_output.h"
#include "frontends/driver/saved_plan.h"

namespace regraft {

void Migration::join_process_group() {
  ExecuteOptions& options = request_.execution;
  const std::optional<Launch> launch = find_launch(std::getenv);
  if (!launch && request_.dry_run) return;
  if (!launch) {
    throw FatalError(Code::usage,
                     "--distributed needs a launcher, and RANK and WORLD_SIZE are not set",
                     "start it with `torchrun --no-python`, srun or mpirun");
  }
  options.local_rank = launch->local_rank;
  group_ = std::make_unique<ProcessGroup>(
      *launch, std::chrono::seconds(options.rank_timeout_seconds), [&options] {
        if (options.progress) options.progress(0, 0);
      });
  prints_report_ = group_->is_rank_zero();
}

ProgramFiles Migration::find_recipes() {
  if (!request_.recipe_text) return find_program(request_.recipe);
  const Location path = request_.recipe.value_or("recipe");
  loader_.put_text(path, *request_.recipe_text);
  return {path.string(), {path}};
}

void Migration::keep_only_rules(Program& program) {
  loader_.put_text("repairs", *request_.repairs);
  const auto repairs = parse_recipe("repairs", loader_, report_.diagnostics);
  for (std::shared_ptr<const Recipe>& step : program.recipes) {
    Recipe bare = without_files(*step);
    if (repairs && step == program.recipes.back())
      std::ranges::copy(repairs->rules, std::back_inserter(bare.rules));
    step = std::make_shared<Recipe>(std::move(bare));
  }
  if (program.is_chain) request_.at = "start";
}

void Migration::plan() {
  if (request_.execution.distributed) join_process_group();
  if (!request_.dry_run && request_.sources.empty() && !request_.adapter) {
    throw FatalError(Code::usage, "there is no SOURCE to migrate",
                     "give a checkpoint after the recipe; only --dry-run needs none");
  }
  if (output_path_) output_path_->storage().check_is_writable(output_path_->path());
  if (!request_.dry_run && output_path_ && prints_report_)
    output_path_->storage().finish_interrupted_runs(output_path_->path());
  std::optional<SavedPlan> saved;
  if (request_.plan) saved.emplace(*request_.plan).prepare(request_, loader_);
  const ProgramFiles files = saved ? saved->program() : find_recipes();
  report_.recipe = files.name;
  std::optional<Program> program = parse_program(files, loader_, report_.diagnostics);
  if (!program) return;
  if (request_.repairs) keep_only_rules(*program);
  if (request_.sources.empty() && !program->is_chain && !saved) {
    const Recipe& recipe = *program->recipes.front();
    if (!recipe.source.has("like") && !recipe.checks.empty()) {
      fill_from_check(recipe, recipe.checks.front(), request_);
    }
  }

  compiled_ = compile_program(*program, request_, loader_, report_);
  if (saved) saved->verify(compiled_, report_);
  if (!compiled_ || !report_.ok()) return;
  if (!request_.dry_run) check_sources_have_data();
  const size_t first_of_output = report_.diagnostics.size();
  if (std::holds_alternative<FileOutput>(request_.output)) prepare_output();
  judge_warnings(first_of_output);
  if (request_.save_plan && report_.ok() && prints_report_)
    save_plan(*request_.save_plan, files, request_, *compiled_, loader_, report_);
}

void Migration::check_sources_have_data() const {
  std::vector<Expr> values;
  for (const PlannedTensor& tensor : compiled_->plan.tensors) {
    if (tensor.value) values.push_back(tensor.value);
  }
  for (const Expr node : reachable(values)) {
    const auto* read = std::get_if<op::Read>(&node->op);
    if (!read || loader_.sources()[read->source.index]->checkpoint().has_data) continue;
    throw BadInput(loader_.sources()[read->source.index]->checkpoint().path.string() +
                       " holds no values, only shapes",
                   "give the checkpoint itself, or add --dry-run");
  }
}

// Another format would take the place of an archive, or of a checkpoint that cannot be written.
void Migration::check_sources_are_spared() const {
  const OutputOptions& options = compiled_->options;
  if (!options.path) return;
  const Location output = options.file ? *options.path / *options.file : *options.path;
  for (const Source* source : loader_.sources()) {
    for (Location inner = source->checkpoint().path; inner.storage().archive();) {
      Storage& inside = inner.storage();
      const Location archive = inside.archive().value();
      if ((output.real_location().string() + "/")
              .starts_with(archive.real_location().string() + "/"))
        inside.check_is_writable({});
      inner = archive;
    }
    const Checkpoint& read = source->checkpoint();
    if (!read.has_data || std::ranges::count(writable_formats(), read.format) > 0 ||
        !output.exists())
      continue;
    const auto is_output = [&](const Location& path) {
      return path.real_location() == output.real_location();
    };
    if (!is_output(read.path) &&
        std::ranges::none_of(loader_.data_files(), is_output, &InputFile::path))
      continue;
    throw BadInput(fmt::format("{} belongs to a {} checkpoint, which is read but not written",
                               output.string(), read.format),
                   "write the result to another path, with `migrate RECIPE SOURCE -o NEW`");
  }
}

bool Migration::is_in_place() const {
  const OutputOptions& options = compiled_->options;
  if (!options.path) return false;
  const Location output =
      (options.file ? *options.path / *options.file : *options.path).real_location();
  return std::ranges::any_of(report_.checkpoints, [&](const CheckpointRow& row) {
    const Location source = output.parse(row.path).real_location();
    // A folder's source may be given as its index or its one file.
    const bool is_its_folder =
        options.format.is_folder && source.is_file() && source.parent_path() == output &&
        WeightFileNames::parse(source.filename()).value_or(WeightFileNames{""}).is_standard();
    return row.role == "source" && (source == output || is_its_folder);
  });
}

void Migration::prepare_output() {
  check_sources_are_spared();
  // A description has no offsets, and must give the same dry run as its checkpoint.
  lay_out_files(*compiled_, request_.dry_run ? Sources() : loader_.sources(), is_in_place(),
                output_files_);
  const OutputLayout& layout = output_files_.layout;
  for (const FileLayout& file : layout.files) report_.output_bytes += file.size_bytes;
  if (!layout.not_stored.empty()) {
    const bool loses_the_only_copy = is_in_place() && !request_.may_lose_in_place;
    report_.diagnostics.push_back(
        {.severity = loses_the_only_copy ? Severity::error : Severity::warning,
         .code = Code::not_stored,
         .message = fmt::format("the {} output cannot hold: {}", compiled_->plan.output.format,
                                list_text(layout.not_stored)),
         .help = loses_the_only_copy ? "write to another path, or name them in `output.drop`"
                                     : "`output.copy` keeps a file; if the loss is intended, name "
                                       "them in `output.drop`, or add `allow: [not-stored]`"});
  }
  if (const std::vector<std::string> left = old_files_left(*compiled_, layout, is_in_place());
      !left.empty()) {
    report_.diagnostics.push_back(
        {.severity = Severity::warning,
         .code = Code::maybe_stale,
         .message = fmt::format("{} keeps {}, from before this run, which a loader may take",
                                layout.folder.string(), list_text(left)),
         .help = "delete what is out of date, or write to a new folder"});
  }
  if (group_) report_.notes.push_back(sharing_note(layout.files, group_->launch().size));
  const Resources needs = estimate(compiled_->plan, loader_.sources(), request_.execution,
                                   request_.dry_run, part_bytes_of(layout));
  report_.memory_bytes = needs.memory_bytes;
  note_device(needs);
  if (!request_.dry_run && output_path_) check_destination(layout, request_.execution.force);
}

void Migration::note_device(const Resources& resources) {
  report_.device = resources.device;
  const std::string& note = resources.why_no_gpu;
  if (!note.empty() && std::ranges::count(report_.notes, note) == 0) report_.notes.push_back(note);
}

void Migration::judge_warnings(size_t first) {
  if (compiled_) remove_warnings(report_.diagnostics, compiled_->allowed, first);
  if (!request_.strict) return;
  for (Diagnostic& diagnostic : report_.diagnostics) diagnostic.severity = Severity::error;
}

bool Migration::record(Diagnostics findings) {
  const size_t first = report_.diagnostics.size();
  std::ranges::move(findings, std::back_inserter(report_.diagnostics));
  judge_warnings(first);
  return report_.ok();
}

void Migration::apply_distributed() {
  const bool is_to_write = writes();
  std::optional<SharedOutput> output;
  attempt<Error>(report_.diagnostics, [&] {
    if (!report_.ok()) return;
    Identity identity;
    if (compiled_) identity = identify(compiled_->plan, output_files_.layout, loader_.data_files());
    identity.writes = is_to_write;
    agree(*group_, identity);
    if (!is_to_write) return;
    output
        .emplace(Work{compiled_->plan, loader_.sources(), output_files_.layout, request_.execution},
                 *group_)
        .write(identity, [&](Diagnostics findings) { return record(std::move(findings)); });
  });
  prints_report_ = group_->end(report_.diagnostics);
  if (output && output->kept_count() > 0) {
    report_.notes.push_back(
        fmt::format("Kept {} of an earlier attempt", counted(output->kept_count(), "shard")));
  }
  output.reset();
  group_.reset();
  report_.written = is_to_write && report_.ok();
}

Migration::Migration(Request request) : request_(std::move(request)) {
  if (const auto* files = std::get_if<FileOutput>(&request_.output)) output_path_ = files->path;
  attempt<Error>(report_.diagnostics, [&] { plan(); });
  judge_warnings(report_.diagnostics.size());
}

void Migration::apply() {
  if (group_) {
    apply_distributed();
    return;
  }
  if (!writes() || request_.execution.distributed) return;
  const auto accept = [&](Diagnostics findings) { return record(std::move(findings)); };
  attempt<Error>(report_.diagnostics, [&] {
    note_device(write_output(compiled_->plan, loader_.sources(), output_files_.layout,
                             request_.execution, accept));
  });
  report_.written = report_.ok();
}

}  // namespace regraft
