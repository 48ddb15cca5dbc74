#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/source.h"

namespace regraft {

// A tensor in a running program's memory. It borrows that memory.
struct LiveTensor {
  // Copies a box to or from dense memory of the host. Called from many threads.
  using Transfer = std::function<void(const Box& box, std::byte* host, bool to_host)>;

  // Where the elements lie in a larger tensor, of which other processes hold the rest.
  struct Shard {
    Shape whole_shape;
    Shape start;
  };

  DType dtype{};
  Shape shape;
  Shape strides;              // In elements. None is negative.
  std::byte* data = nullptr;  // On whichever device. Null on the meta device.
  Transfer transfer{};        // Unset where the host can use `data` as it is.
  std::optional<Shard> shard{};

  const Shape& whole_shape() const { return shard ? shard->whole_shape : shape; }
  // Its box of the whole. Empty if it is no shard.
  std::optional<Box> shard_box() const;
  Shape byte_strides() const;
  bool has_values() const { return data != nullptr || element_count(shape) == 0; }
  // Just past its last element.
  const std::byte* end() const;
  bool is_same_as(const LiveTensor& other) const;

  // The boxes of these two are within `shape`.
  void read(const Box& box, std::byte* out) const;
  void write(const Box& box, const std::byte* values) const;
};

// A model or a state dict in memory, as a checkpoint.
class LiveSource : public Source {
 public:
  // `name` is what messages call it.
  explicit LiveSource(const std::string& name);

  Tree& tree() { return checkpoint_.tree; }
  // Nodes with one id are tied.
  TensorId add_tensor(LiveTensor tensor, bool buffer);
  // If the root is a map of just the weights, it serves whichever entry a recipe asks for.
  void set_root(ValueId root, bool is_weights);

  const LiveTensor& tensor(TensorId id) const { return tensors_[id]; }
  // From now on, reads the tensor from a copy.
  void snapshot(TensorId id);
  std::string describe() const;

  const Checkpoint& checkpoint() const override { return checkpoint_; }
  void read(TensorId id, const Box& box, std::byte* out) const override;
  Shape strides(TensorId id) const override { return tensors_[id].strides; }

 private:
  Checkpoint checkpoint_;
  std::vector<LiveTensor> tensors_;
  std::vector<std::vector<std::byte>> snapshots_;
};

}  // namespace regraft
