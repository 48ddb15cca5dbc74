#include <algorithm>
#include <map>
#include <span>

#include "engine/checkpoint/weights.h"
#include "engine/core/checked.h"
#include "engine/formats/bytes.h"
#include "engine/formats/pickle/unpickler.h"
#include "engine/formats/reading.h"
#include "engine/formats/torch/storages.h"
#include "engine/formats/torch/torch_types.h"

namespace regraft {
namespace {

using Arguments = std::span<const ValueId>;

constexpr std::string_view kRebuildMeta = "torch._utils._rebuild_meta_tensor_no_storage";

// The number of bytes that a view spans from its first element, or nullopt if it is invalid.
std::optional<int64_t> extent_bytes(const Shape& shape, const Shape& strides, DType dtype) {
  if (strides.size() != shape.size()) return std::nullopt;
  if (element_count(shape) == 0) return 0;
  std::optional<int64_t> elements = 1;
  for (size_t axis = 0; axis < shape.size() && elements; ++axis) {
    const std::optional<int64_t> step = checked_mul(shape[axis] - 1, strides[axis]);
    elements = step && *step >= 0 ? checked_add(*elements, *step) : std::nullopt;
  }
  return elements && *elements <= kMaxElements ? std::optional(*elements * size_bytes(dtype))
                                               : std::nullopt;
}

class TensorRebuilder {
 public:
  TensorRebuilder(Pickle pickle, TorchStorages storages, const Location& path, bool big_endian)
      : tree_(std::move(pickle.tree)),
        root_(pickle.root),
        storages_(std::move(storages.all)),
        path_(path),
        big_endian_(big_endian) {
    stored_.checkpoint.path = path;
    stored_.checkpoint.format = "torch";
    stored_.records = std::move(storages.records);
  }

  StoredCheckpoint run() && {
    Checkpoint& checkpoint = stored_.checkpoint;
    size_t meta_count = 0;
    for_each_call(
        [&](ValueId, const std::string& name, Arguments) { meta_count += name == kRebuildMeta; });
    checkpoint.has_data = meta_count == 0 || meta_count < storages_.size();

    // Wrappers need a second pass, since in old files a wrapper comes before the tensor it wraps.
    for_each_call([&](ValueId id, const std::string& name, Arguments arguments) {
      if (const auto tensor = rebuild(name, arguments)) tree_[id] = *tensor;
    });
    for_each_call([&](ValueId id, const std::string& name, Arguments arguments) {
      if (const auto tensor = unwrap(name, arguments, state_of(id))) tree_[id] = *tensor;
    });

    checkpoint.tree = reachable_part(std::move(tree_), root_, path_);
    for (size_t id = 0; id < checkpoint.tree.size(); ++id) {
      auto* tensor = std::get_if<value::Tensor>(&checkpoint.tree[static_cast<ValueId>(id)]);
      if (tensor && tensor->bare_storage) tensor->id = whole_storage(storages_[tensor->id]);
    }
    if (!checkpoint.has_data) make_description();
    return std::move(stored_);
  }

 private:
  // Visits the calls to PyTorch's own functions and classes, arguments before results.
  template <class Visit>
  void for_each_call(Visit visit) {
    for (ValueId id = 0; id < static_cast<ValueId>(tree_.size()); ++id) {
      const auto* object = tree_.get<value::Object>(id);
      const auto* global = object ? tree_.get<value::Global>(object->callable) : nullptr;
      if (!global || !global->module.starts_with("torch")) continue;
      if (const auto* arguments = tree_.elements(object->arguments)) {
        visit(id, tree_.class_name(id), *arguments);
      }
    }
  }

  Arguments state_of(ValueId id) const {
    const auto& state = tree_.get<value::Object>(id)->state;
    const auto* items = state ? tree_.elements(*state) : nullptr;
    return items ? Arguments(*items) : Arguments();
  }

  bool is_true(Arguments arguments, size_t index) const {
    const bool* flag = index < arguments.size() ? tree_.get<bool>(arguments[index]) : nullptr;
    return flag && *flag;
  }

  std::optional<value::Tensor> rebuild(const std::string& function, Arguments arguments) {
    if (function == kRebuildMeta && !stored_.checkpoint.has_data) return meta_tensor(arguments);
    if (function == "torch._utils._rebuild_tensor" ||
        function == "torch._utils._rebuild_tensor_v2") {
      return view(arguments, std::nullopt, 6);
    }
    if (function != "torch._utils._rebuild_tensor_v3") return std::nullopt;
    const auto dtype = arguments.size() > 6 ? torch_dtype(tree_, arguments[6]) : std::nullopt;
    if (!dtype) fail_damaged(path_, "it has a tensor of an unknown dtype");
    return view(arguments, dtype, 7);
  }

  std::optional<value::Tensor> unwrap(const std::string& function, Arguments arguments,
                                      Arguments state) {
    if (function.starts_with("torch._tensor._rebuild_from_type") && arguments.size() == 4) {
      const auto* inner = tree_.elements(arguments[2]);
      auto tensor = inner ? rebuild(tree_.class_name(arguments[0]), *inner) : std::nullopt;
      if (tensor) {
        tensor->type = arguments[1];
        tensor->attributes = arguments[3];
      }
      return tensor;
    }
    // Before PyTorch 0.2, a tensor was pickled as an object whose state was the view.
    if (function.ends_with("Tensor") && state.size() == 4) return view(state, std::nullopt, 6);

    const Arguments source = arguments.empty() ? state : arguments;
    const auto* inner = source.empty() ? nullptr : tree_.get<value::Tensor>(source[0]);
    if (!inner || inner->bare_storage) return std::nullopt;
    value::Tensor tensor = *inner;
    if (function.starts_with("torch._utils._rebuild_parameter") ||
        function == "torch.nn.parameter.Parameter") {
      tensor = {.id = inner->id, .parameter = true};
      tensor.requires_grad = arguments.size() < 2 || is_true(arguments, 1);
      if (arguments.size() == 4) tensor.attributes = arguments[3];
    } else if (function != "torch._utils._rebuild_device_tensor_from_cpu_tensor" &&
               function != "torch.autograd.variable.Variable") {
      return std::nullopt;
    }
    return tensor;
  }

  // `arguments` is (storage, offset, size, stride, requires_grad, ...), as in _rebuild_tensor_v2.
  std::optional<value::Tensor> view(Arguments arguments, std::optional<DType> own_dtype,
                                    size_t flags_index) {
    const auto* bare = arguments.size() >= 4 ? tree_.get<value::Tensor>(arguments[0]) : nullptr;
    if (!bare || !bare->bare_storage) return std::nullopt;
    const TorchStorage& storage = storages_[bare->id];
    const DType dtype = own_dtype.value_or(storage.dtype);
    const auto* offset = tree_.get<int64_t>(arguments[1]);
    Shape shape = shape_at(arguments[2]);
    std::optional<Shape> strides = integers_of(tree_, arguments[3]);
    // Before PyTorch 0.4 there were no scalars, and no axes meant no elements.
    if (shape.empty() && storage.size_bytes == 0) strides = shape = {0};
    const auto extent = strides ? extent_bytes(shape, *strides, dtype) : std::nullopt;
    if (!extent || !offset || *offset < 0 || *offset > kMaxElements ||
        (*extent > 0 && *offset * size_bytes(dtype) + *extent > storage.size_bytes)) {
      fail_damaged(path_, "a tensor of shape " + shape_text(shape) + " does not fit its storage");
    }
    // The strides of empty tensors and of axes of size 1 are arbitrary, so normalize them.
    const Shape row_major = row_major_strides(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (*extent == 0 || shape[axis] == 1) (*strides)[axis] = row_major[axis];
    }
    const auto has_flag = [&](std::string_view name) {
      const Items* flags =
          flags_index < arguments.size() ? tree_.items(arguments[flags_index]) : nullptr;
      const auto flag =
          flags && flags->size() < 8 ? tree_.find(arguments[flags_index], name) : std::nullopt;
      return flag && is_true({&*flag, 1}, 0);
    };
    Chunk chunk{
        .box = whole_box(shape),
        .record = storage.record,
        .offset_bytes = *extent == 0 ? 0 : storage.offset_bytes + *offset * size_bytes(dtype),
        .strides = std::move(*strides),
        .conjugated = has_flag("conj"),
        .negated = has_flag("neg")};
    return value::Tensor{.id = intern(dtype, std::move(chunk), false),
                         .requires_grad = is_true(arguments, 4)};
  }

  // `arguments` is (dtype, size, stride, requires_grad).
  std::optional<value::Tensor> meta_tensor(Arguments arguments) {
    const auto dtype = arguments.size() >= 2 ? torch_dtype(tree_, arguments[0]) : std::nullopt;
    if (!dtype) return std::nullopt;
    return value::Tensor{.id = add_tensor(stored_, {*dtype, shape_at(arguments[1])}, {})};
  }

  Shape shape_at(ValueId node) const {
    const std::optional<Shape> shape = integers_of(tree_, node);
    if (!shape) fail_damaged(path_, "the shape of a tensor is no short list of integers");
    check_shape(path_, "a tensor", *shape);
    return *shape;
  }

  TensorId whole_storage(const TorchStorage& storage) {
    return intern(storage.dtype,
                  {.box = whole_box({storage.size_bytes / size_bytes(storage.dtype)}),
                   .record = storage.record,
                   .offset_bytes = storage.offset_bytes,
                   .strides = {1}},
                  true);
  }

  // Identical views of one storage get the same id.
  TensorId intern(DType dtype, Chunk chunk, bool bare) {
    std::vector<int64_t> key{chunk.record,     chunk.offset_bytes, static_cast<int64_t>(dtype),
                             chunk.conjugated, chunk.negated,      bare};
    key.insert(key.end(), chunk.box.size.begin(), chunk.box.size.end());
    key.insert(key.end(), chunk.strides.begin(), chunk.strides.end());
    const auto [found, is_new] = views_.try_emplace(std::move(key));
    if (is_new) {
      chunk.big_endian = big_endian_;
      TensorInfo info{dtype, chunk.box.size};
      found->second = add_tensor(stored_, std::move(info), {std::move(chunk)});
    }
    return found->second;
  }

  // A model fixes shapes, but not the floating dtype. keep_vars=True also reveals the buffers.
  void make_description() {
    Checkpoint& checkpoint = stored_.checkpoint;
    std::vector<bool> is_parameter(checkpoint.tensors.size());
    for (size_t id = 0; id < checkpoint.tree.size(); ++id) {
      const auto* tensor = checkpoint.tree.get<value::Tensor>(static_cast<ValueId>(id));
      if (tensor && tensor->parameter) is_parameter[tensor->id] = true;
    }
    const bool marks_parameters = std::count(is_parameter.begin(), is_parameter.end(), true) > 0;
    for (size_t id = 0; id < checkpoint.tensors.size(); ++id) {
      TensorInfo& info = checkpoint.tensors[id];
      if (is_floating(info.dtype)) info.dtype = DType::any_float;
      info.buffer = marks_parameters && !is_parameter[id];
    }
    if (state_dict_of(checkpoint, checkpoint.root)) {
      checkpoint.weights_entry = "/";
      checkpoint.weights_stand_alone = true;
    }
    stored_.records.clear();
    stored_.chunks.clear();
  }

  Tree tree_;
  ValueId root_;
  std::vector<TorchStorage> storages_;
  const Location& path_;
  bool big_endian_;
  StoredCheckpoint stored_;
  std::map<std::vector<int64_t>, TensorId> views_;
};

}  // namespace

StoredCheckpoint rebuild_tensors(Pickle pickle, TorchStorages storages, const Location& path,
                                 bool big_endian) {
  return TensorRebuilder(std::move(pickle), std::move(storages), path, big_endian).run();
}

}  // namespace regraft
