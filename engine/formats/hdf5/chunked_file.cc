#include "engine/formats/hdf5/chunked_file.h"

#include <algorithm>
#include <mutex>

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/strided_copy.h"
#include "engine/formats/hdf5/derived_file.h"
#include "engine/formats/hdf5/filters.h"

namespace regraft::hdf5 {
namespace {

class ChunkedFile : public DerivedFile {
 public:
  ChunkedFile(const Record& whole, const std::string& name, Dataset dataset, InflatedFiles inflated)
      : DerivedFile(whole.file, dataset.info.size_bytes()),
        start_bytes_(whole.offset_bytes),
        chunk_name_("an HDF5 chunk of " + name),
        dataset_(std::move(dataset)),
        inflated_(std::move(inflated)) {
    for (size_t axis = 0; axis < dataset_.chunk_shape.size(); ++axis)
      grid_.push_back(divide_up(dataset_.info.shape[axis], dataset_.chunk_shape[axis]));
  }

  // The range must be one of whole elements, as those of read_chunk are.
  void read(int64_t offset_bytes, std::span<std::byte> out) const override {
    check_range(offset_bytes, std::ssize(out));
    std::byte* next = out.data();
    for (const Box& box :
         boxes_of_run(dataset_.info.shape, offset_bytes / width(), std::ssize(out) / width())) {
      read_box(box, next);
      next += element_count(box.size) * width();
    }
  }

 private:
  // A chunk stays open until as many elements as it has were read.
  struct OpenChunk {
    std::mutex mutex;
    std::optional<Record> values;
    int64_t read_elements = 0;  // Guarded by the file's mutex.
  };

  int64_t width() const { return std::ssize(dataset_.fill); }

  void read_box(const Box& box, std::byte* out) const {
    const Shape& chunk_shape = dataset_.chunk_shape;
    Box places = box;
    for (size_t axis = 0; axis < grid_.size(); ++axis) {
      places.start[axis] = box.start[axis] / chunk_shape[axis];
      places.size[axis] =
          divide_up(box.start[axis] + box.size[axis], chunk_shape[axis]) - places.start[axis];
    }
    const Shape strides = dense_strides(box.size, width());
    for_each_run(grid_, places, [&](int64_t first, int64_t count) {
      for (int64_t index = first; index < first + count; ++index) {
        const Box held = piece_at(whole_box(dataset_.info.shape), chunk_shape, index);
        const Box part = intersect(held, box).value();
        read_part(index, held, part, out + offset_within(part, box, strides), strides);
      }
    });
  }

  void read_part(int64_t index, const Box& held, const Box& part, std::byte* out,
                 const Shape& strides) const {
    const auto stored = std::ranges::lower_bound(dataset_.chunks, index, {}, &StoredChunk::index);
    if (stored == dataset_.chunks.end() || stored->index != index) {
      return strided_copy(part.size, width(),
                          reinterpret_cast<const std::byte*>(dataset_.fill.data()),
                          Shape(strides.size()), out, strides);
    }
    const Record values = open_chunk(*stored, element_count(part.size), element_count(held.size));
    // A chunk at an edge is stored at its full size.
    read_chunk(
        {.box = held, .strides = row_major_strides(dataset_.chunk_shape)}, values.offset_bytes,
        dataset_.info.dtype, part,
        [&](std::span<const ReadRange> ranges) {
          values.file->read_ranges(ranges, [](const ReadRange&) {});
        },
        out, strides);
  }

  Record open_chunk(const StoredChunk& stored, int64_t wanted_elements,
                    int64_t held_elements) const {
    std::shared_ptr<OpenChunk> chunk;
    {
      const std::scoped_lock lock(mutex_);
      std::shared_ptr<OpenChunk>& known = open_[stored.index];
      if (!known) known = std::make_shared<OpenChunk>();
      chunk = known;
      chunk->read_elements += wanted_elements;
      if (chunk->read_elements >= held_elements) open_.erase(stored.index);
    }
    const std::scoped_lock lock(chunk->mutex);
    if (!chunk->values) {
      chunk->values = undo_filters(
          {inner(), chunk_name_, start_bytes_ + stored.offset_bytes, stored.size_bytes},
          dataset_.filters, stored.skipped_filters, element_count(dataset_.chunk_shape) * width(),
          inflated_);
    }
    return *chunk->values;
  }

  int64_t start_bytes_;
  std::string chunk_name_;
  Dataset dataset_;
  Shape grid_;  // The number of chunks along each axis.
  mutable InflatedFiles inflated_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::shared_ptr<OpenChunk>> open_;  // Keyed by index.
};

}  // namespace

std::shared_ptr<InputFile> chunked_file(const Record& whole, const std::string& name,
                                        Dataset dataset, InflatedFiles inflated) {
  return std::make_shared<ChunkedFile>(whole, name, std::move(dataset), std::move(inflated));
}

}  // namespace regraft::hdf5
