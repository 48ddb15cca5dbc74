#pragma once

#include <map>
#include <mutex>

#include "engine/storage/storage.h"

namespace regraft {

// Where a member's bytes lie.
struct MemberData {
  std::shared_ptr<InputFile> file;  // The archive, or what has been unpacked of it.
  int64_t offset_bytes = 0;
  int64_t size_bytes = 0;
  int64_t packed_bytes = 0;  // At most this much of the archive stands for it.
  std::optional<uint32_t> crc32{};
};

// The member as a file. Its checksum is checked once it has been read from start to end, or else by
// check_unchanged.
std::shared_ptr<InputFile> member_file(Location path, std::shared_ptr<InputFile> archive,
                                       MemberData data);

struct ArchiveMember {
  std::function<MemberData()> locate{};  // For a file. It is called at most once, if it succeeds.
  std::string link{};                    // For a symbolic link: where it leads.
  std::string_view other_kind{};         // For anything else: "a device".
};

// A tar or a zip, as a folder that is only read. A link leads nowhere but to another member.
class ArchiveStorage : public Storage {
 public:
  explicit ArchiveStorage(std::shared_ptr<InputFile> file) : file_(std::move(file)) {}

  // Folders are implied by names. A later member replaces an earlier one, as it does on unpacking.
  // Throws BadInput for a name that leads outside, and past the limits.
  void add(std::string_view name, ArchiveMember member);
  // Adds another name for an earlier member.
  void add_hard_link(std::string_view name, std::string_view earlier);

  std::string url_of(const Path& path) const override;
  bool is_remote() const override { return file_->is_remote(); }
  std::string revision() const override { return file_->path().storage().revision(); }
  std::optional<Location> archive() const override { return file_->path(); }
  Path real_path(const Path& path) const override { return follow(path).value_or(path); }
  FileStatus status(const Path& path) const override;
  std::vector<FolderItem> list(const Path& folder) const override;
  std::shared_ptr<InputFile> open(const Location& location) override;

  void check_is_writable(const Path& output) const override;
  void check_destination(const Destination& destination) const override;
  std::unique_ptr<PendingOutput> begin_output(const Destination& destination,
                                              const std::optional<SharedJob>& job) override;

 private:
  // The path without links. Empty if it leads outside, or in a circle.
  std::optional<Path> follow(const Path& path) const;
  bool has_folder(const std::string& name) const;

  std::shared_ptr<InputFile> file_;
  std::map<std::string, ArchiveMember> members_;
  int64_t held_bytes_ = 0;
  std::mutex mutex_;
  std::map<std::string, MemberData> located_;
};

}  // namespace regraft
