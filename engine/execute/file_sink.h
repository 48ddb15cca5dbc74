#pragma once

#include <deque>
#include <mutex>

#include "engine/checkpoint/layout.h"
#include "engine/execute/sink.h"
#include "engine/execute/workers.h"
#include "engine/storage/storage.h"

namespace regraft {

// Writes some or all of a layout's files into a pending output. It borrows its arguments.
class FileSink : public Sink {
 public:
  FileSink(const Checkpoint& output, ChecksumKind checksum_kind, std::span<const FileLayout> files,
           PendingOutput& pending);

  // Those that the files hold, each once, in the order of their first places.
  static std::vector<TensorId> tensors_of(std::span<const FileLayout> files);

  void write(TensorId tensor, int64_t offset_bytes, std::span<const std::byte> bytes) override;
  int64_t place_bytes(TensorId tensor) const override;

  // By TensorId, once every tensor is written. Zero for those that are not in these files.
  std::vector<uint32_t> checksums() const;
  // Adds the framing and the side files, and syncs everything.
  void finish(std::span<const uint32_t> checksums, const Poll& poll);

 private:
  struct File {
    const FileLayout* layout = nullptr;
    int64_t left_bytes = 0;  // Of its tensors.
    std::shared_ptr<OutputFile> open{};
  };
  struct FileOffset {
    TensorId tensor = 0;
    File* file = nullptr;
    int64_t offset_bytes = 0;
  };

  std::span<const FileOffset> places_of(TensorId tensor) const;
  std::shared_ptr<OutputFile> open(File& file);
  void note_written(File& file, int64_t count_bytes);

  ChecksumKind checksum_kind_;
  PendingOutput& pending_;
  std::vector<FileOffset> places_;  // By tensor.
  std::mutex mutex_;
  std::deque<File> files_;
  std::vector<PartialChecksum> checksums_;  // By TensorId.
};

}  // namespace regraft
