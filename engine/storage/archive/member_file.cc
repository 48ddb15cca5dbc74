#include <fmt/format.h>

#include <algorithm>
#include <atomic>

#include "engine/core/errors.h"
#include "engine/storage/archive/archive_storage.h"
#include "engine/storage/checksum.h"

namespace regraft {
namespace {

class MemberFile : public InputFile {
 public:
  MemberFile(Location path, std::shared_ptr<InputFile> archive, MemberData data)
      : InputFile(std::move(path)), archive_(std::move(archive)), data_(std::move(data)) {}

  int64_t size_bytes() const override { return data_.size_bytes; }
  int64_t packed_bytes() const override {
    return std::min(data_.packed_bytes, archive_->packed_bytes());
  }
  bool is_remote() const override { return data_.file->is_remote(); }
  Version version() const override {
    const Version whole = archive_->version();
    return {whole.content + " " + path().path().string(), whole.file};
  }

  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    read_ranges({{{offset_bytes, out}}}, [](const ReadRange&) {});
  }

  void read_ranges(std::span<const ReadRange> ranges,
                   const std::function<void(const ReadRange&)>& on_read) const override {
    std::vector<ReadRange> shifted;
    for (const auto& [offset_bytes, out] : ranges) {
      check_range(offset_bytes, std::ssize(out));
      shifted.push_back({data_.offset_bytes + offset_bytes, out});
    }
    data_.file->read_ranges(shifted, [&](const ReadRange& range) {
      const ReadRange own{range.offset_bytes - data_.offset_bytes, range.out};
      if (data_.crc32) add_to_sum(own);
      on_read(own);
    });
  }

  void check_unchanged() const override {
    constexpr int64_t kStepBytes = int64_t{2} << 20;
    archive_->check_unchanged();
    if (!data_.crc32) return;
    const std::scoped_lock lock(checking_);
    std::vector<std::byte> buffer;
    // The last read may be empty: it repeats a mismatch that an earlier caller was told of.
    for (bool is_last = false; !is_last;) {
      ThreadPoll::check();
      const int64_t start_bytes = summed_bytes_;
      buffer.resize(std::min(kStepBytes, size_bytes() - start_bytes));
      if (!buffer.empty()) data_.file->read(data_.offset_bytes + start_bytes, buffer);
      add_to_sum({start_bytes, buffer});
      is_last = buffer.empty();
    }
  }

 private:
  // Only a range that goes on from the bytes so far counts.
  void add_to_sum(const ReadRange& range) const {
    const std::scoped_lock lock(summing_);
    const int64_t known_bytes = summed_bytes_ - range.offset_bytes;
    if (known_bytes >= 0 && known_bytes < std::ssize(range.out)) {
      sum_ = checksum(ChecksumKind::crc32, range.out.subspan(known_bytes), sum_);
      summed_bytes_ = range.offset_bytes + std::ssize(range.out);
    }
    if (summed_bytes_ < size_bytes() || sum_ == data_.crc32) return;
    throw BadInput(fmt::format("{} is damaged: it does not match its checksum in the zip archive",
                               path().string()),
                   "download or copy the archive again");
  }

  std::shared_ptr<InputFile> archive_;
  MemberData data_;
  mutable std::mutex checking_;
  mutable std::mutex summing_;
  mutable std::atomic<int64_t> summed_bytes_ = 0;
  mutable uint32_t sum_ = 0;
};

}  // namespace

std::shared_ptr<InputFile> member_file(Location path, std::shared_ptr<InputFile> archive,
                                       MemberData data) {
  return std::make_shared<MemberFile>(std::move(path), std::move(archive), std::move(data));
}

}  // namespace regraft
