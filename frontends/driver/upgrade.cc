#include "frontends/driver/upgrade.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/execute/workers.h"
#include "engine/formats/formats.h"
#include "engine/platform/system.h"

namespace regraft {
namespace {

// A migration of one checkpoint onto itself.
class InPlaceMigration : public Migration {
 public:
  using Migration::Migration;

  void refuse_losses() {
    std::vector<std::string> losses = output_files_.layout.not_stored;
    const std::optional<Reversibility>& reversibility = report().reversibility;
    if (reversibility && !reversibility->reversible)
      losses.insert(losses.begin(), reversibility->reason);
    for (const EntryRow& row : report().entries) {
      const bool is_dropped =
          row.change == EntryRow::Change::dropped && row.kind != "config" && row.kind != "metadata";
      if (is_dropped || row.loses_value)
        losses.push_back(
            fmt::format("{} {} is {}", row.kind, row.name, is_dropped ? "dropped" : "replaced"));
    }
    if (source().is_remote())
      losses.emplace_back("a new object has none of the old one's tags and metadata");
    if (losses.empty()) return;
    record({{.code = Code::irreversible,
             .message = fmt::format("upgrading {} cannot be undone: {}", source().string(),
                                    list_text(losses)),
             .span = reversibility ? reversibility->span : Span(),
             .help = source().is_remote()
                         ? "go on with --force"
                         : "keep the old one with --backup SUFFIX, or go on with --force"}});
  }

  void plan_backup(const std::string& suffix) {
    // A TensorFlow checkpoint is several files, whose names start with its own.
    const Location own = output().with_path(
        Path(output().path())
            .replace_extension(output().extension() == ".index" ? "" : output().extension()));
    std::vector<Location> parts = {own};
    if (!own.exists()) {
      parts.clear();
      for (const std::string& name : own.parent_path().list_names()) {
        if (name.starts_with(own.filename() + ".")) parts.push_back(own.parent_path() / name);
      }
    }
    for (const Location& part : parts) {
      const Location backup = part.parent_path() / (own.filename() + suffix +
                                                    part.filename().substr(own.filename().size()));
      backups_.emplace_back(part, backup);
      if (!backup.exists()) continue;
      record({{.code = Code::bad_input,
               .message = backup.string() + " exists, so it cannot be the backup",
               .help = "give --backup another suffix, or delete that one"}});
    }
  }

  void write() {
    const std::function<void()> restore_time = output().storage().remember_time(output().path());
    request_.execution.before_publishing = [this] {
      check_is_still_the_source();
      back_up();
    };
    apply();
    if (report().written) restore_time();
  }

 private:
  const Location& source() const { return std::get<Location>(request_.sources.front()); }
  const Location& output() const { return std::get<FileOutput>(request_.output).path.value(); }

  // Training may have saved a new file under the name, while the old one was read.
  void check_is_still_the_source() const {
    for (const std::shared_ptr<InputFile>& file : loader_.data_files()) {
      if (file->path().is_file() && file->path().open()->version().file == file->version().file)
        continue;
      throw BadInput(file->path().string() + " changed while it was being read",
                     "wait until whatever writes it has finished, and run again");
    }
  }

  void back_up() const {
    const OutputLayout& layout = output_files_.layout;
    std::set<Path> replaced;
    for (const FileLayout& file : layout.files) {
      if (!file.placements.empty()) replaced.insert(layout.folder.path() / file.name);
    }
    for (const auto& [part, backup] : backups_) {
      if (part.is_folder() || has_checkpoint_ending(backup.filename()))
        write_small_file(backup_marker(backup), "");
      part.storage().duplicate(part.path(), backup.path(), replaced);
    }
  }

  std::vector<std::pair<Location, Location>> backups_;
};

}  // namespace

Upgrader::Upgrader(Request request)
    : request_(std::move(request)),
      chain_(parse_chain(request_.recipe.value(), loader_)),
      versions_(chain_, request_, loader_) {
  check_assignments(request_, chain_.recipes);
  if (request_.at) chain_.version_at(*request_.at);
  if (request_.to) chain_.index_of(*request_.to);
}

Report Upgrader::status(const Location& checkpoint) {
  Report report{.recipe = request_.recipe->string()};
  FileLoader own_loader;  // So that no checkpoint stays open.
  const Job job{.sources = {checkpoint},
                .params = request_.params,
                .inputs = request_.inputs,
                .weights = request_.weights,
                .to = request_.to};
  attempt<Error>(report.diagnostics, [&] {
    std::ranges::move(locate(versions_, job, own_loader, report).differences,
                      std::back_inserter(report.diagnostics));
  });
  if (!report.position) report.position.emplace();
  report.position->path = checkpoint.string();
  for (Diagnostic& each : report.diagnostics) {
    if (each.code == Code::skipped_step || request_.strict) each.severity = Severity::error;
  }
  const size_t beyond = request_.to ? chain_.recipes.size() - chain_.index_of(*request_.to) - 1 : 0;
  report.is_behind = report.position->pending && report.position->pending->size() > beyond;
  return report;
}

Report Upgrader::upgrade(const Location& checkpoint, bool may_lose,
                         const std::optional<std::string>& backup_suffix) {
  Diagnostics unreadable;  // If so, the status says why.
  if (!request_.dry_run)
    attempt<Error>(unreadable,
                   [&] { checkpoint.storage().finish_interrupted_runs(checkpoint.path()); });
  Report found = status(checkpoint);
  // A step that the chain lacks may be a newer one, and --at would take it out of the stamp.
  const bool is_told =
      request_.at && !found.position->pending &&
      std::ranges::count(found.diagnostics, Code::unknown_step, &Diagnostic::code) == 0;
  if (!is_told && (has_errors(found.diagnostics) || !found.is_behind)) return found;

  if (checkpoint.is_remote() && (checkpoint.is_folder() || backup_suffix)) {
    found.diagnostics.push_back(
        {.code = Code::bad_input,
         .message = fmt::format("{} lies on a server, where it cannot be {}", checkpoint.string(),
                                backup_suffix ? "backed up" : "replaced in one step"),
         .help = fmt::format("write the new version beside it: migrate {} {} -o NEW", found.recipe,
                             checkpoint.string())});
    return found;
  }

  Request request = request_;
  if (!is_told) request.at.reset();
  request.sources = {checkpoint};
  request.finds_losses = request.may_lose_in_place = request.execution.force = true;
  std::optional<std::string> format;  // A file keeps its own, whatever its name or a step says.
  if (!checkpoint.is_folder())
    attempt<Error>(unreadable, [&] {
      format = choose_output_format({}, {}, open_checkpoint(checkpoint).checkpoint).name;
    });
  request.output = FileOutput{checkpoint.real_location(), format};
  InPlaceMigration migration(std::move(request));
  if (migration.report().ok() && !may_lose && !backup_suffix) migration.refuse_losses();
  if (migration.report().ok() && backup_suffix) migration.plan_backup(*backup_suffix);
  migration.write();
  Report report = migration.report();
  if (!report.position) report.position.emplace();
  report.position->path = checkpoint.string();
  return report;
}

std::vector<Report> statuses(const Request& request, std::span<const Location> checkpoints) {
  constexpr int kMostWorkers = 8;  // Each holds a header, and its own copy of the chain.
  std::vector<Report> reports(checkpoints.size());
  std::atomic<size_t> next = 0;
  const auto work = [&](const Poll& /*poll*/) {
    Upgrader upgrader(request);
    for (size_t i = next++; i < reports.size(); i = next++)
      reports[i] = upgrader.status(checkpoints[i]);
  };
  run_workers(std::min(platform::usable_cores(), kMostWorkers), work, [] {});
  return reports;
}

}  // namespace regraft
