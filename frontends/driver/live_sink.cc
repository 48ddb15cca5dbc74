#include "frontends/driver/live_sink.h"

#include <algorithm>

#include "engine/execute/strided_array.h"

namespace regraft {

std::vector<Part> parts_of(const FillTargets& targets) {
  std::vector<Part> parts;
  for (const auto& [id, tensors] : targets) {
    const auto first = std::ssize(parts);
    for (const LiveTensor& tensor : tensors) {
      if (std::ranges::count(parts.begin() + first, parts.end(), tensor.shard_box(), &Part::box) ==
          0)
        parts.push_back({id, tensor.shard_box()});
    }
  }
  return parts;
}

Footprint::Footprint(const FillTargets& targets) {
  std::multimap<const std::byte*, const LiveTensor*> by_start;
  for (const auto& [id, tensors] : targets) {
    for (const LiveTensor& tensor : tensors) {
      if (element_count(tensor.shape) > 0) by_start.emplace(tensor.data, &tensor);
    }
  }
  Stretch* last = nullptr;
  for (const auto& [start, tensor] : by_start) {
    if (last != nullptr && std::less()(start, last->end)) {
      *last = {std::max(last->end, tensor->end(), std::less()), true};
    } else {
      const bool repeats =
          tensor->end() - start < element_count(tensor->shape) * size_bytes(tensor->dtype);
      last = &(stretches_[start] = {tensor->end(), repeats});
    }
  }
}

const Footprint::Stretch* Footprint::stretch_of(const LiveTensor& tensor) const {
  const auto beyond = stretches_.lower_bound(tensor.end());
  if (beyond == stretches_.begin()) return nullptr;
  const Stretch& last = std::prev(beyond)->second;
  return std::less<const void*>()(tensor.data, last.end) ? &last : nullptr;
}

bool Footprint::touches(const LiveTensor& tensor) const { return stretch_of(tensor) != nullptr; }

bool Footprint::overlaps(const LiveTensor& tensor) const {
  const Stretch* stretch = stretch_of(tensor);
  return stretch != nullptr && stretch->is_shared;
}

void LiveSink::write(const Part& part, const Node& value, const Box& box, const std::byte* values) {
  for (const LiveTensor& target : targets_.at(part.tensor)) {
    if (target.shard_box() != part.box) continue;
    if (target.shape == value.shape) {
      receive(part.tensor, target, box, values);
      continue;
    }
    const std::byte* next = values;
    for_each_run(value.shape, box, [&](int64_t first, int64_t count) {
      for (const Box& piece : boxes_of_run(target.shape, first, count)) {
        receive(part.tensor, target, piece, next);
        next += element_count(piece.size) * size_bytes(target.dtype);
      }
    });
  }
}

std::byte* FillingSink::memory_for(const Part& part) {
  has_written_ = true;
  const std::vector<LiveTensor>& all = targets_.at(part.tensor);
  const LiveTensor& target = all.front();
  const bool is_plain =
      !target.transfer &&
      is_dense({target.data, target.byte_strides()}, target.shape, target.dtype) &&
      !footprint_.overlaps(target) &&
      reinterpret_cast<uintptr_t>(target.data) % size_bytes(target.dtype) == 0;
  return all.size() == 1 && is_plain ? target.data : nullptr;
}

void FillingSink::receive(TensorId /*id*/, const LiveTensor& target, const Box& box,
                          const std::byte* values) {
  target.write(box, values);
}

void ComparingSink::receive(TensorId id, const LiveTensor& target, const Box& box,
                            const std::byte* values) {
  std::vector<std::byte> held(element_count(box.size) * size_bytes(target.dtype));
  target.read(box, held.data());
  if (std::ranges::equal(held, std::span(values, held.size()))) return;
  const std::scoped_lock lock(mutex_);
  differing_.insert(id);
}

}  // namespace regraft
