#include "engine/execute/file_sink.h"

#include <fcntl.h>

#include <algorithm>
#include <unordered_set>

namespace regraft {
namespace {

// With more files than this, each is synced and closed as soon as its tensors are in.
constexpr size_t kFilesKeptOpen = 16;

}  // namespace

FileSink::FileSink(const Checkpoint& output, ChecksumKind checksum_kind,
                   std::span<const FileLayout> files, const Staging& staging, Disk& disk)
    : checksum_kind_(checksum_kind),
      staging_(staging),
      disk_(disk),
      checksums_(output.tensors.size(), PartialChecksum(checksum_kind)) {
  for (const FileLayout& layout : files) {
    File& file = files_.emplace_back(File{&layout});
    for (const Placement& placement : layout.placements) {
      const TensorInfo& tensor = output.tensors[placement.tensor];
      file.left_bytes += element_count(tensor.shape) * size_bytes(tensor.dtype);
      places_.push_back({placement.tensor, &file, placement.offset_bytes});
    }
  }
  std::ranges::stable_sort(places_, {}, &FileOffset::tensor);
}

std::vector<TensorId> FileSink::tensors_of(std::span<const FileLayout> files) {
  std::vector<TensorId> tensors;
  std::unordered_set<TensorId> seen;
  for (const FileLayout& file : files) {
    for (const Placement& placement : file.placements) {
      if (seen.insert(placement.tensor).second) tensors.push_back(placement.tensor);
    }
  }
  return tensors;
}

std::span<const FileSink::FileOffset> FileSink::places_of(TensorId tensor) const {
  const auto found = std::ranges::equal_range(places_, tensor, {}, &FileOffset::tensor);
  return {found.begin(), found.end()};
}

int64_t FileSink::place_bytes(TensorId tensor) const {
  return places_of(tensor).front().offset_bytes;
}

void FileSink::write(TensorId tensor, int64_t offset_bytes, std::span<const std::byte> bytes) {
  if (checksum_kind_ != ChecksumKind::none) {
    PartialChecksum part(checksum_kind_);
    part.add(offset_bytes, bytes);
    const std::scoped_lock lock(mutex_);
    checksums_[tensor].merge(part);
  }
  for (const FileOffset& place : places_of(tensor)) {
    open(*place.file)->write(place.offset_bytes + offset_bytes, bytes);
    note_written(*place.file, std::ssize(bytes));
  }
}

std::shared_ptr<OutputFile> FileSink::open(File& file) {
  const std::scoped_lock lock(mutex_);
  if (!file.open) {
    OpenFile opened = staging_.create(file.layout->name);
    opened.allocate(file.layout->size_bytes);
    file.open =
        std::make_shared<OutputFile>(disk_, staging_.path_of(file.layout->name), std::move(opened));
  }
  return file.open;
}

void FileSink::note_written(File& file, int64_t count_bytes) {
  if (files_.size() <= kFilesKeptOpen) return;
  std::unique_lock lock(mutex_);
  file.left_bytes -= count_bytes;
  if (file.left_bytes > 0) return;
  const std::shared_ptr<OutputFile> full = std::move(file.open);
  lock.unlock();
  full->sync(file.layout->size_bytes, [] {});
}

std::vector<uint32_t> FileSink::checksums() const {
  std::vector<uint32_t> checksums(checksums_.size());
  std::ranges::transform(checksums_, checksums.begin(), &PartialChecksum::value);
  return checksums;
}

void FileSink::finish(std::span<const uint32_t> checksums, const Poll& poll) {
  for (File& file : files_) {
    poll();
    if (file.layout->copy_from) {
      copy_side_file(*file.layout, poll);
      continue;
    }
    const std::shared_ptr<OutputFile> output = open(file);
    if (file.layout->framing) {
      for (const Patch& patch : file.layout->framing(checksums)) {
        poll();
        output->write(patch.offset_bytes, std::as_bytes(std::span(patch.bytes)));
      }
    }
    output->sync(file.layout->size_bytes, poll);
    file.open.reset();
  }
}

void FileSink::copy_side_file(const FileLayout& layout, const Poll& poll) const {
  constexpr int64_t kCopyStepBytes = int64_t{4} << 20;
  const std::shared_ptr<InputFile> input = open_input(*layout.copy_from, disk_);
  const OpenFile from = OpenFile::open(disk_, *layout.copy_from, O_RDONLY | O_NONBLOCK);
  const OpenFile to = staging_.create(layout.name);
  std::vector<std::byte> buffer;
  for (int64_t done = 0; done < input->size_bytes();) {
    poll();
    const int64_t step = std::min(kCopyStepBytes, input->size_bytes() - done);
    // The kernel's copy is a reflink where it can be. If it refuses, the plain way tells why.
    int64_t count = buffer.empty() ? disk_.copy(from.descriptor(), to.descriptor(), done, step) : 0;
    if (count <= 0) {
      buffer.resize(step);
      input->read(done, buffer);
      to.write(done, buffer);
      count = step;
    }
    done += count;
  }
  input->check_unchanged();
  to.sync();
}

}  // namespace regraft
