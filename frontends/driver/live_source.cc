#include "frontends/driver/live_source.h"

#include <algorithm>

#include "engine/checkpoint/boxes.h"
#include "engine/checkpoint/strided_copy.h"
#include "engine/core/errors.h"
#include "engine/formats/formats.h"
#include "rules/sources/sources.h"

namespace regraft {

Shape LiveTensor::byte_strides() const {
  Shape steps = strides;
  for (int64_t& step : steps) step *= size_bytes(dtype);
  return steps;
}

std::optional<Box> LiveTensor::shard_box() const {
  return shard ? std::optional(Box{shard->start, shape}) : std::nullopt;
}

const std::byte* LiveTensor::end() const {
  if (data == nullptr || element_count(shape) == 0) return data;
  Shape last = shape;
  for (int64_t& index : last) --index;
  return data + ((offset_of(last, strides) + 1) * size_bytes(dtype));
}

bool LiveTensor::is_same_as(const LiveTensor& other) const {
  return data == other.data && dtype == other.dtype && shape == other.shape &&
         strides == other.strides && shard_box() == other.shard_box() &&
         !transfer == !other.transfer;
}

void LiveTensor::read(const Box& box, std::byte* out) const {
  if (element_count(box.size) == 0) return;
  if (transfer) return transfer(box, out, true);
  const Shape steps = byte_strides();
  const int64_t width = size_bytes(dtype);
  strided_copy(box.size, width, data + offset_of(box.start, steps), steps, out,
               dense_strides(box.size, width));
}

void LiveTensor::write(const Box& box, const std::byte* values) const {
  if (transfer) return transfer(box, const_cast<std::byte*>(values), false);
  const Shape steps = byte_strides();
  const int64_t width = size_bytes(dtype);
  strided_copy(box.size, width, values, dense_strides(box.size, width),
               data + offset_of(box.start, steps), steps);
}

LiveSource::LiveSource(const std::string& name) : checkpoint_{.path = name, .format = "torch"} {}

TensorId LiveSource::add_tensor(LiveTensor tensor, bool buffer) {
  if (!is_valid(tensor.shape) || tensor.strides.size() != tensor.shape.size() ||
      std::ranges::any_of(tensor.strides, [](int64_t stride) { return stride < 0; })) {
    throw BadInput(checkpoint_.path.string() + " has a tensor of shape " +
                   shape_text(tensor.shape) + " and strides " + shape_text(tensor.strides) +
                   ", which cannot be read");
  }
  checkpoint_.tensors.push_back({tensor.dtype, tensor.whole_shape(), buffer});
  tensors_.push_back(std::move(tensor));
  return static_cast<TensorId>(tensors_.size() - 1);
}

void LiveSource::set_root(ValueId root, bool is_weights) {
  checkpoint_.root = root;
  checkpoint_.has_data = tensors_.empty() || std::ranges::any_of(tensors_, &LiveTensor::has_values);
  checkpoint_.weights_stand_alone = is_weights;
  if (is_weights) checkpoint_.weights_entry = "/";
}

void LiveSource::snapshot(TensorId id) {
  LiveTensor& tensor = tensors_[id];
  std::vector<std::byte>& copy =
      snapshots_.emplace_back(element_count(tensor.shape) * size_bytes(tensor.dtype));
  tensor.read(whole_box(tensor.shape), copy.data());
  tensor = {tensor.dtype, tensor.shape, row_major_strides(tensor.shape),
            copy.data(),  {},           tensor.shard};
}

std::string LiveSource::describe() const {
  Checkpoint unsaved = checkpoint_;
  unsaved.format = "description";
  return regraft::describe(unsaved, load_weights({&unsaved}, {}).weights, false);
}

void LiveSource::read(TensorId id, const Box& box, std::byte* out) const {
  const LiveTensor& tensor = tensors_[id];
  if (!tensor.has_values()) {
    throw BadInput("a tensor of " + checkpoint_.path.string() + " is on the meta device",
                   "give it values, or choose an initializer in the recipe");
  }
  if (!tensor.shard) return tensor.read(box, out);
  if (intersect(box, *tensor.shard_box()) != box) {
    throw BadInput("a tensor of " + checkpoint_.path.string() +
                       " is sharded, and the recipe needs values that another rank holds",
                   "save it with torch.distributed.checkpoint, and give that folder");
  }
  Box own = box;
  for (size_t axis = 0; axis < own.start.size(); ++axis)
    own.start[axis] -= tensor.shard->start[axis];
  tensor.read(own, out);
}

}  // namespace regraft
