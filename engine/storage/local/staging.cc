#include "engine/storage/local/staging.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ranges>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/storage/local/folders.h"
#include "engine/storage/local/swap.h"

namespace regraft {
namespace {

constexpr std::string_view kStagingSuffix = ".regraft-partial";

// A rename cannot cross a mount point, even between two mounts of the same file system.
bool can_rename_out_of(const Path& folder) {
  struct stat inner{};
  struct stat outer{};
  const Path parent = folder.parent_path();
  if (::stat(folder.c_str(), &inner) != 0) return true;
  return ::stat(parent.c_str(), &outer) == 0 && inner.st_dev == outer.st_dev &&
         !platform::is_mount_point(folder) && ::access(parent.c_str(), W_OK) == 0;
}

// The file that the user named as the output, relative to its folder. Empty for a folder output.
std::string main_name(const Destination& destination) {
  if (destination.is_folder || destination.files.empty()) return {};
  const auto entry = std::ranges::find_if(destination.files, [](const DestinationFile& file) {
    return file.entry_point && !file.replaceable;
  });
  return entry == destination.files.end() ? destination.files.front().name : entry->name;
}

// All runs on one output must get the same path here, so that its lock keeps them apart.
Path staging_path(const Destination& destination) {
  const Path& folder = destination.folder;
  std::string name = destination.is_folder ? folder.filename().string() : main_name(destination);
  if (name.size() > 200 || name.find('/') != std::string::npos) name = hash_text(name);
  const bool beside = destination.is_folder && can_rename_out_of(folder);
  return (beside ? folder.parent_path() : folder) / fmt::format(".{}{}", name, kStagingSuffix);
}

bool is_own_folder(const Path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == ::geteuid();
}

// Creates the staging folder if needed, and locks it. Returns nullopt if another run has the lock.
std::optional<OpenFile> lock_staging(Disk& disk, const Path& staging) {
  const Path path = staging / "lock";
  for (int attempt = 0; attempt < 100; ++attempt) {
    const bool made = disk.make_folder(staging) == 0;
    if (!made && errno != EEXIST) throw_system_failure("write in", staging.parent_path());
    std::error_code ignored;
    if (!made && is_symlink(staging, ignored)) {
      throw BadInput(fmt::format("the link {} is in the way", staging.string()), "delete it");
    }
    std::optional<OpenFile> lock = OpenFile::try_open(disk, path, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (!lock && errno == ENOENT) continue;
    if (!lock) {
      const int error = errno;
      if (made) disk.remove(staging);
      errno = error;
      throw_system_failure("write", path);
    }
    // Any other error means that the file system has no locks, so we go on without one.
    if (platform::try_lock(lock->descriptor()) != 0 && errno == EWOULDBLOCK) break;
    // The previous run may have removed the file after we opened it and before we locked it.
    struct stat held{};
    struct stat named{};
    if (::fstat(lock->descriptor(), &held) == 0 && ::lstat(path.c_str(), &named) == 0 &&
        held.st_ino == named.st_ino) {
      return lock;
    }
  }
  return std::nullopt;
}

void empty_staging(Disk& disk, const Path& staging, const std::vector<Path>& kept = {}) {
  for (const Path& path : list_folder(staging)) {
    if (path.filename() != "lock" && std::ranges::count(kept, path) == 0) remove_tree(disk, path);
  }
}

void remove_staging(Disk& disk, const Path& staging, std::optional<OpenFile>& lock) {
  empty_staging(disk, staging);
  disk.remove(staging / "lock");
  lock.reset();  // NFS keeps a removed file in its folder until it is closed.
  disk.remove(staging);
}

void finish_swap(Disk& disk, const Path& staging) {
  if (const std::optional<Swap> swap = Swap::resume(disk, staging)) {
    swap->forward(swap->folder());
    swap->end();
  }
}

// Whether it is this output's, and holds nothing that a distributed job could resume from.
bool is_left_over(const Path& staging, const Path& output) {
  const auto is_a_job = [](const Path& item) {
    return item.filename().string().starts_with("job-");
  };
  return staging.filename() == fmt::format(".{}{}", output.filename().string(), kStagingSuffix) &&
         std::ranges::none_of(list_folder(staging), is_a_job);
}

}  // namespace

Staging::Staging(const Destination& destination, Disk& disk, std::optional<SharedJob> job)
    : disk_(disk),
      storage_(disk),
      display_folder_(destination.folder),
      destination_(destination),
      job_(std::move(job)) {
  storage_.check_destination(destination);
  destination_.folder = storage_.real_path(destination.folder);
  staging_ = staging_path(destination_);
  if (job_ && !job_->is_leader) return;
  try {
    made_folders_ = make_folders(disk_, staging_.parent_path());
    lock_ = lock_staging(disk_, staging_);
    if (!lock_) {
      throw BadInput(fmt::format("another run is writing {}",
                                 (display_folder_ / main_name(destination)).string()),
                     "wait until it has finished, or choose another output");
    }
    finish_swap(disk_, staging_);
    prepare_folders();
    storage_.check_destination(destination);  // Check again, now that we hold the lock.
  } catch (...) {
    clean_up();
    throw;
  }
}

void Staging::prepare_folders() const {
  std::vector<Path> folders{staging_ / "new"};
  if (job_) folders.push_back(job_folder());
  const bool resumes = job_ && name_exists(job_folder());
  empty_staging(disk_, staging_, resumes ? folders : std::vector<Path>());
  for (const Path& folder : folders) {
    if (disk_.make_folder(folder) != 0 && !(resumes && errno == EEXIST)) {
      throw_system_failure("write in", staging_);
    }
  }
}

void Staging::clean_up() {
  if (job_ && !list_folder(job_folder()).empty()) return;
  // After an unfinished swap, the staging folder holds files that exist nowhere else.
  if (lock_ && !Swap::has_journal(staging_)) remove_staging(disk_, staging_, lock_);
  for (const Path& folder : std::views::reverse(made_folders_)) disk_.remove(folder);
}

void Staging::check_free_space(int64_t size_bytes) const {
  const int64_t free_bytes = disk_.free_bytes(staging_);
  if (free_bytes < 0 || free_bytes >= size_bytes) return;
  throw OutsideFailure(
      fmt::format("not enough free space in {}: the output needs {}, and {} is left",
                  staging_.parent_path().string(), size_text(size_bytes), size_text(free_bytes)),
      "free some space, or write to another disk; an old output stays until the new one is whole");
}

OpenFile Staging::open_file(const std::string& name) const {
  check_not_taken_over();
  make_folders(disk_, path_of(name).parent_path());
  std::optional<OpenFile> file = OpenFile::try_open(disk_, path_of(name), O_WRONLY | O_CREAT);
  if (!file) throw_system_failure("write", display_folder_ / name);
  check_not_taken_over();
  file->set_display_path(display_folder_ / name);
  struct stat old{};
  if (::lstat((destination_.folder / name).c_str(), &old) == 0 && S_ISREG(old.st_mode)) {
    ::fchmod(file->descriptor(), (old.st_mode & 0777) | S_IWUSR);
  }
  return std::move(*file);
}

std::unique_ptr<OutputFile> Staging::open(const std::string& name, int64_t size_bytes) {
  OpenFile file = open_file(name);
  // Reserving space for the whole file would ask for that of the shared blocks too.
  if (!with_clones_.contains(name)) {
    file.allocate(size_bytes);
  } else if (::ftruncate(file.descriptor(), size_bytes) != 0) {
    throw_system_failure("write", file.path());
  }
  // This opens the path once more, for direct writes.
  auto output = local_output_file(disk_, path_of(name), std::move(file), size_bytes);
  check_not_taken_over();
  return output;
}

bool Staging::clone(const std::string& name, int64_t offset_bytes, const InputFile& from,
                    int64_t from_offset_bytes, int64_t count_bytes) {
  const OpenFile file = open_file(name);
  if (disk_.clone(descriptor_of(from), from_offset_bytes, file.descriptor(), offset_bytes,
                  count_bytes) != 0)
    return false;
  with_clones_.insert(name);
  return true;
}

void Staging::publish() {
  const Path& folder = destination_.folder;
  storage_.check_destination(destination_);  // Another program may have written there by now.
  for (const Path& made : made_folders_) sync_folder(disk_, made.parent_path());
  const auto needs_no_removal = [&](const std::string& name) {
    return name == destination_.files[0].name || !name_exists(folder / name);
  };
  if (destination_.is_folder && !name_exists(folder)) {
    sync_folders_under(disk_, staging_ / "new");
    move_in(staging_ / "new", folder);
  } else if (destination_.files.size() == 1 &&
             std::ranges::all_of(destination_.obsolete, needs_no_removal)) {
    const std::string& name = destination_.files[0].name;
    for (const Path& made : make_folders(disk_, (folder / name).parent_path())) {
      made_folders_.push_back(made);
      sync_folder(disk_, made.parent_path());
    }
    move_in(path_of(name), folder / name);
  } else {
    sync_folders_under(disk_, staging_ / "new");
    swap_in();
  }
  made_folders_.clear();
}

void Staging::move_in(const Path& from, const Path& to) const {
  const bool replaces = name_exists(to);
  // A hard link keeps the old file, so that it can be restored if the sync below fails.
  const Path old = staging_ / "old";
  const bool can_undo = !replaces || disk_.link(to, old) == 0;
  if (disk_.rename(from, to, Disk::Rename::replace) != 0) throw_system_failure("write", to);
  try {
    sync_folder(disk_, to.parent_path());
  } catch (const OutsideFailure&) {
    if (can_undo) disk_.rename(replaces ? old : to, replaces ? to : from, Disk::Rename::replace);
    throw;
  }
}

void Staging::swap_in() const {
  const Path& folder = destination_.folder;
  const Swap swap(disk_, staging_, destination_);
  if (destination_.is_folder && staging_.parent_path() != folder &&
      try_atomic_swap(disk_, staging_, destination_, swap)) {
    return;
  }
  try {
    swap.begin();
    swap.forward(folder);
    swap.end();
  } catch (const OutsideFailure&) {
    if (!Swap::has_journal(staging_)) swap.begin();  // The rollback needs a journal too.
    swap.backward(folder);
    swap.end();
    throw;
  }
}

bool is_staging_folder(const Path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') && name.ends_with(kStagingSuffix);
}

std::unique_ptr<PendingOutput> LocalStorage::begin_output(const Destination& destination,
                                                          const std::optional<SharedJob>& job) {
  return std::make_unique<Staging>(destination, disk_, job);
}

void LocalStorage::finish_interrupted_runs(const Path& output) {
  const Path real = real_path(output);
  for (const Path& folder : {real.parent_path(), real}) {
    for (const Path& path : list_folder(folder)) {
      if (!is_staging_folder(path) || !is_own_folder(path)) continue;
      if (!Swap::has_journal(path) && !is_left_over(path, real)) continue;
      if (std::optional<OpenFile> lock = lock_staging(disk_, path)) {
        finish_swap(disk_, path);
        remove_staging(disk_, path, lock);
      }
    }
  }
}

}  // namespace regraft
