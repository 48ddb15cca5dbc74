#include "engine/execute/file_sink.h"

#include <algorithm>

#include "engine/core/errors.h"

namespace regraft {
namespace {

// With more files than this, each is synced and closed as soon as its tensors are written.
constexpr size_t kMaxOpenFiles = 16;

void copy_file(const InputFile& from, OutputFile& to, int64_t size_bytes, const Poll& poll) {
  constexpr int64_t kCopyStepBytes = int64_t{4} << 20;
  if (from.size_bytes() != size_bytes) {
    throw BadInput(from.path().string() + " changed during the run",
                   "wait until whatever writes it has finished, and run again");
  }
  std::vector<std::byte> buffer;
  for (int64_t done = 0; done < size_bytes;) {
    poll();
    const int64_t step = std::min(kCopyStepBytes, size_bytes - done);
    int64_t count = buffer.empty() ? to.copy(from, done, step) : 0;
    if (count == 0) {
      buffer.resize(step);
      from.read(done, buffer);
      to.write(done, buffer);
      count = step;
    }
    done += count;
  }
  from.check_unchanged();
}

}  // namespace

FileSink::FileSink(const Checkpoint& output, ChecksumKind checksum_kind,
                   std::span<const FileLayout> files, PendingOutput& pending)
    : checksum_kind_(checksum_kind),
      pending_(pending),
      checksums_(output.tensors.size(), PartialChecksum(checksum_kind)) {
  for (const FileLayout& layout : files) {
    File& file = files_.emplace_back(File{&layout});
    if (pending.is_streamed()) file.gaps.emplace(layout, output.tensors);
    for (const Placement& placement : layout.placements) {
      file.left_bytes += output.tensors[placement.tensor].size_bytes();
      offsets_.push_back({placement.tensor, &file, placement.offset_bytes});
    }
  }
  for (size_t id = 0; pending.is_streamed() && id < output.tensors.size(); ++id)
    unwritten_bytes_.push_back(output.tensors[id].size_bytes());
  std::ranges::stable_sort(offsets_, {}, &FileOffset::tensor);
}

std::vector<Part> FileSink::parts_of(std::span<const FileLayout> files) {
  std::vector<Part> parts;
  std::unordered_set<TensorId> seen;
  for (const FileLayout& file : files) {
    for (const Placement& placement : file.placements) {
      if (seen.insert(placement.tensor).second) parts.push_back({placement.tensor});
    }
  }
  return parts;
}

std::span<const FileSink::FileOffset> FileSink::offsets_of(TensorId tensor) const {
  const auto found = std::ranges::equal_range(offsets_, tensor, {}, &FileOffset::tensor);
  return {found.begin(), found.end()};
}

int64_t FileSink::file_offset_bytes(const Part& part) const {
  return offsets_of(part.tensor).front().offset_bytes;
}

int64_t FileSink::clone_unchanged(const Plan& plan, Sources sources, const Poll& poll) {
  if (checksum_kind_ != ChecksumKind::none) return 0;
  int64_t cloned_bytes = 0;
  for (const auto& [tensor, file, offset_bytes] : offsets_) {
    const Expr value = plan.tensors[tensor].value;
    const std::optional<StoredRange> from = unchanged_bytes(value, sources);
    if (!from || (from->offset_bytes - offset_bytes) % kBlockBytes != 0 ||
        offsets_of(tensor).size() > 1)
      continue;
    poll();
    const int64_t size_bytes = value_bytes(*value);
    const int64_t start = (kBlockBytes - (offset_bytes % kBlockBytes)) % kBlockBytes;
    const int64_t end = size_bytes - ((offset_bytes + size_bytes) % kBlockBytes);
    if (!pending_.clone(file->layout->name, offset_bytes + start, *from->file,
                        from->offset_bytes + start, end - start))
      continue;
    file->edges.push_back({*from, offset_bytes, start});
    file->edges.push_back(
        {{from->file, from->offset_bytes + end}, offset_bytes + end, size_bytes - end});
    file->left_bytes -= size_bytes;
    cloned_.insert(tensor);
    cloned_bytes += end - start;
  }
  return cloned_bytes;
}

void FileSink::write(const Part& part, const Node& value, const Box& box, const std::byte* values) {
  PartialChecksum sum(checksum_kind_);
  for_each_byte_run(value, box, values,
                    [&](int64_t offset_bytes, std::span<const std::byte> bytes) {
                      sum.add(offset_bytes, bytes);
                      for (const FileOffset& place : offsets_of(part.tensor)) {
                        open(*place.file)->write(place.offset_bytes + offset_bytes, bytes);
                        count_written(*place.file, std::ssize(bytes));
                      }
                    });
  if (checksum_kind_ != ChecksumKind::none) {
    const std::scoped_lock lock(mutex_);
    checksums_[part.tensor].merge(sum);
  }
  if (pending_.is_streamed())
    write_known_gaps(part.tensor, element_count(box.size) * size_bytes(value.dtype));
}

void FileSink::write_known_gaps(TensorId tensor, int64_t count_bytes) {
  std::unique_lock lock(mutex_);
  unwritten_bytes_[tensor] -= count_bytes;
  if (unwritten_bytes_[tensor] > 0) return;
  for (const FileOffset& place : offsets_of(tensor)) {
    StreamedGaps& gaps = place.file->gaps.value();
    if (!gaps.finish(place.offset_bytes)) continue;
    const std::vector<Patch> known = gaps.take(checksums());
    lock.unlock();
    for (const Patch& gap : known)
      open(*place.file)->write(gap.offset_bytes, std::as_bytes(std::span(gap.bytes)));
    lock.lock();
  }
}

std::shared_ptr<OutputFile> FileSink::open(File& file) {
  const std::scoped_lock lock(mutex_);
  if (!file.open) file.open = pending_.open(file.layout->name, file.layout->size_bytes);
  return file.open;
}

void FileSink::count_written(File& file, int64_t count_bytes) {
  if (files_.size() <= kMaxOpenFiles) return;
  std::unique_lock lock(mutex_);
  file.left_bytes -= count_bytes;
  if (file.left_bytes > 0) return;
  const std::shared_ptr<OutputFile> full = std::move(file.open);
  lock.unlock();
  full->sync([] {});
}

std::vector<uint32_t> FileSink::checksums() const {
  std::vector<uint32_t> checksums(checksums_.size());
  std::ranges::transform(checksums_, checksums.begin(), &PartialChecksum::value);
  return checksums;
}

void FileSink::finish(std::span<const uint32_t> checksums, const Poll& poll) {
  for (File& file : files_) {
    poll();
    const std::shared_ptr<OutputFile> output = open(file);
    if (const std::optional<Location>& from = file.layout->copy_from) {
      copy_file(*from->open(), *output, file.layout->size_bytes, poll);
    }
    for (const auto& [from, offset_bytes, size_bytes] : file.edges) {
      const std::string bytes = from.file->read_string(from.offset_bytes, size_bytes);
      output->write(offset_bytes, std::as_bytes(std::span(bytes)));
      from.file->check_unchanged();
    }
    if (file.gaps || file.layout->framing) {
      for (const Patch& patch :
           file.gaps ? file.gaps->take(checksums) : file.layout->framing(checksums)) {
        poll();
        output->write(patch.offset_bytes, std::as_bytes(std::span(patch.bytes)));
      }
    }
    output->sync(poll);
    file.open.reset();
  }
}

}  // namespace regraft
