#include "engine/checkpoint/stored.h"

#include <fmt/format.h>

#include <mutex>
#include <unordered_set>

#include "engine/checkpoint/boxes.h"
#include "engine/core/errors.h"
#include "engine/storage/inflate.h"

namespace regraft {
namespace {

class StoredSource : public Source {
 public:
  explicit StoredSource(StoredCheckpoint stored) : stored_(std::move(stored)) {
    InflatedFiles inflated;
    std::unordered_set<const InputFile*> known;
    for (Record& record : stored_.records) {
      if (known.insert(record.file.get()).second) files_.push_back(record.file);
      if (record.deflated_bytes) {
        record.file = inflated.add(record.file, record.name, record.offset_bytes,
                                   *record.deflated_bytes, record.size_bytes);
        record.offset_bytes = 0;
      }
    }
  }

  const Checkpoint& checkpoint() const override { return stored_.checkpoint; }

  void read(TensorId tensor, const Box& box, std::byte* out) const override {
    if (!checkpoint().has_data) {
      throw BadInput(fmt::format("{} holds no tensor data", checkpoint().path.string()),
                     "give a checkpoint in the place of its description");
    }
    if (element_count(box.size) == 0) return;
    const DType dtype = checkpoint().tensors[tensor].as_stored().dtype;
    const Shape strides = dense_strides(box.size, size_bytes(dtype));
    for (const Chunk& chunk : stored_.chunks[tensor]) {
      const std::optional<Box> part = intersect(chunk.box, box);
      if (!part) continue;
      const Record& record = stored_.records[chunk.record];
      PartialChecksum sum(record.checksum_kind);
      const auto read = [&](std::span<const ReadRange> ranges) {
        read_and_sum(record, ranges, sum);
      };
      read_chunk(chunk, record.offset_bytes, dtype, *part, read,
                 out + offset_within(*part, box, strides), strides);
      if (record.checksum_kind != ChecksumKind::none) update_checksum(chunk.record, sum);
    }
  }

  bool is_remote() const override { return std::ranges::any_of(files_, &InputFile::is_remote); }

  Shape strides(TensorId tensor) const override {
    if (tensor >= std::ssize(stored_.chunks) || stored_.chunks[tensor].empty()) {
      return Source::strides(tensor);
    }
    return stored_.chunks[tensor].front().strides;
  }

  std::optional<StoredRange> stored_range(TensorId tensor) const override {
    if (tensor >= std::ssize(stored_.chunks) || stored_.chunks[tensor].size() != 1)
      return std::nullopt;
    const Chunk& chunk = stored_.chunks[tensor].front();
    const Record& record = stored_.records[chunk.record];
    if (chunk.strides != row_major_strides(chunk.box.size) || chunk.big_endian ||
        chunk.conjugated || chunk.negated || record.deflated_bytes ||
        record.checksum_kind != ChecksumKind::none)
      return std::nullopt;
    return StoredRange{record.file.get(), record.offset_bytes + chunk.offset_bytes};
  }

  void verify(const std::function<void()>& poll) const override {
    // Check for changed files first, since a change would explain a checksum mismatch.
    for (const auto& file : files_) file->check_unchanged();
    std::vector<std::byte> buffer;
    while (const auto unchecked = take_unchecked()) {
      const Record& record = stored_.records[unchecked->first];
      PartialChecksum sum = unchecked->second;
      if (!sum.covers(record.size_bytes)) {
        sum = PartialChecksum(record.checksum_kind);
        const int64_t step_bytes = (record.file->is_remote() ? 8 : 1) * kReadStepBytes;
        buffer.resize(step_bytes);
        for (int64_t at = 0; at < record.size_bytes; at += step_bytes) {
          poll();
          const int64_t count = std::min(step_bytes, record.size_bytes - at);
          read_and_sum(record, {{{record.offset_bytes + at, std::span(buffer).first(count)}}}, sum);
        }
      }
      if (sum.value() != record.checksum) throw_checksum_mismatch(record);
    }
  }

 private:
  static void read_and_sum(const Record& record, std::span<const ReadRange> ranges,
                           PartialChecksum& sum) {
    record.file->read_ranges(ranges, [&](const ReadRange& range) {
      sum.add(range.offset_bytes - record.offset_bytes, range.out);
    });
  }

  // A record is checked as soon as each byte has been read once. `verify` rereads the others.
  void update_checksum(int32_t index, const PartialChecksum& part) const {
    const Record& record = stored_.records[index];
    const std::scoped_lock lock(mutex_);
    PartialChecksum& sum = unchecked_.try_emplace(index, record.checksum_kind).first->second;
    sum.merge(part);
    if (!sum.covers(record.size_bytes)) return;
    if (sum.value() != record.checksum) throw_checksum_mismatch(record);
    unchecked_.erase(index);
  }

  std::optional<std::pair<int32_t, PartialChecksum>> take_unchecked() const {
    const std::scoped_lock lock(mutex_);
    if (unchecked_.empty()) return std::nullopt;
    const auto node = unchecked_.extract(unchecked_.begin());
    return std::pair(node.key(), node.mapped());
  }

  [[noreturn]] static void throw_checksum_mismatch(const Record& record) {
    record.file->check_unchanged();
    throw BadInput(fmt::format("{} is damaged: {} does not match its stored checksum",
                               record.file->path().string(), record.name),
                   "download or copy it again");
  }

  StoredCheckpoint stored_;
  std::vector<std::shared_ptr<InputFile>> files_;
  mutable std::mutex mutex_;
  mutable std::map<int32_t, PartialChecksum> unchecked_;  // Keyed by record index.
};

}  // namespace

std::unique_ptr<Source> make_source(StoredCheckpoint stored) {
  return std::make_unique<StoredSource>(std::move(stored));
}

}  // namespace regraft
