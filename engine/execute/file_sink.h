#pragma once

#include <deque>
#include <mutex>
#include <unordered_set>

#include "engine/checkpoint/layout.h"
#include "engine/execute/execute.h"
#include "engine/execute/streamed_gaps.h"
#include "engine/execute/workers.h"
#include "engine/storage/storage.h"

namespace regraft {

// Writes some or all of a layout's files into a pending output. It borrows its arguments.
class FileSink : public Sink {
 public:
  FileSink(const Checkpoint& output, ChecksumKind checksum_kind, std::span<const FileLayout> files,
           PendingOutput& pending);

  // The tensors that the files hold, without repeats, in order of first appearance.
  static std::vector<Part> parts_of(std::span<const FileLayout> files);

  // Call this before any write. Where the storage can, the output shares the blocks of unchanged
  // tensors with their source. Returns how many bytes it shares.
  int64_t clone_unchanged(const Plan& plan, Sources sources, const Poll& poll);

  bool has(const Part& part) const override { return cloned_.contains(part.tensor); }
  void write(const Part& part, const Node& value, const Box& box, const std::byte* values) override;
  int64_t file_offset_bytes(const Part& part) const override;

  // Call this after all writes. It is indexed by TensorId, with zero for tensors in other files.
  std::vector<uint32_t> checksums() const;
  // Writes the headers and footers, copies the side files, and syncs everything.
  void finish(std::span<const uint32_t> checksums, const Poll& poll);

 private:
  // The start or the end of a cloned tensor, which is less than a block.
  struct Edge {
    StoredRange from;
    int64_t offset_bytes = 0;
    int64_t size_bytes = 0;
  };
  struct File {
    const FileLayout* layout = nullptr;
    int64_t left_bytes = 0;  // The tensor bytes that are still to be written.
    std::shared_ptr<OutputFile> open{};
    std::vector<Edge> edges{};
    std::optional<StreamedGaps> gaps{};
  };
  struct FileOffset {
    TensorId tensor = 0;
    File* file = nullptr;
    int64_t offset_bytes = 0;
  };

  std::span<const FileOffset> offsets_of(TensorId tensor) const;
  std::shared_ptr<OutputFile> open(File& file);
  void count_written(File& file, int64_t count_bytes);
  void write_known_gaps(TensorId tensor, int64_t count_bytes);

  ChecksumKind checksum_kind_;
  PendingOutput& pending_;
  std::vector<FileOffset> offsets_;  // Sorted by tensor.
  std::unordered_set<TensorId> cloned_;
  std::mutex mutex_;
  std::deque<File> files_;
  std::vector<PartialChecksum> checksums_;  // Indexed by TensorId.
  std::vector<int64_t> unwritten_bytes_;    // Likewise, for a streamed output.
};

}  // namespace regraft
