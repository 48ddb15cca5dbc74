#include "frontends/python/native/values.h"

#include <pybind11/stl.h>

#include <unordered_map>

#include "engine/conventions/pytorch.h"
#include "engine/core/errors.h"

namespace regraft::python {
namespace {

template <class T>
T field(py::handle object, const char* name) {
  return object.attr(name).cast<T>();
}

// Takes what `_live.hold` makes: builtin values, `Memory` and `StandIn`.
class TreeBuilder {
 public:
  explicit TreeBuilder(LiveSource& source) : source_(source), tree_(source.tree()) {}

  ValueId add(py::handle object) {
    if (object.is_none()) return tree_.add(value::None{});
    if (py::isinstance<py::bool_>(object)) return tree_.add(object.cast<bool>());
    if (py::isinstance<py::int_>(object)) return tree_.add(object.cast<int64_t>());
    if (py::isinstance<py::float_>(object)) return tree_.add(object.cast<double>());
    if (py::isinstance<py::str>(object)) {
      return tree_.add(object.attr("encode")("utf-8", "surrogatepass").cast<std::string>());
    }
    if (py::isinstance<py::bytes>(object))
      return tree_.add(value::Bytes{object.cast<std::string>()});
    if (py::isinstance<py::list>(object)) return tree_.add(value::Sequence{add_all(object)});
    if (py::isinstance<py::tuple>(object)) return tree_.add_tuple(add_all(object));
    if (py::isinstance<py::dict>(object)) return add_dict(object);
    if (py::hasattr(object, "strides")) return add_tensor(object);
    value::Object stand_in{.callable = tree_.add(value::Global{field<std::string>(object, "module"),
                                                               field<std::string>(object, "name")}),
                           .arguments = add(object.attr("arguments"))};
    if (!object.attr("state").is_none()) stand_in.state = add(object.attr("state"));
    return tree_.add(std::move(stand_in));
  }

 private:
  std::vector<ValueId> add_all(py::handle sequence) {
    std::vector<ValueId> items;
    for (const py::handle item : sequence) items.push_back(add(item));
    return items;
  }

  ValueId add_dict(py::handle object) {
    value::Dict dict;
    for (const auto& [key, item] : py::reinterpret_borrow<py::dict>(object)) {
      const ValueId name = add(key);
      dict.items.emplace_back(name, add(item));
    }
    const ValueId node = tree_.add(std::move(dict));
    if (!py::hasattr(object, "_metadata")) return node;
    return with_module_metadata(tree_, node, *tree_.items(add(object.attr("_metadata"))));
  }

  ValueId add_tensor(py::handle memory) {
    const auto [found, is_new] = ids_.try_emplace(memory.ptr());
    if (is_new) {
      found->second = source_.add_tensor(to_live_tensor(memory), field<bool>(memory, "is_buffer"));
    }
    return tree_.add(value::Tensor{found->second});
  }

  LiveSource& source_;
  Tree& tree_;
  std::unordered_map<PyObject*, TensorId> ids_;
};

py::object scalar_to_python(const Json& scalar) {
  if (scalar.is_boolean()) return py::bool_(scalar.get<bool>());
  if (scalar.is_number_float()) return py::float_(scalar.get<double>());
  if (scalar.is_number_unsigned()) return py::int_(scalar.get<uint64_t>());
  if (scalar.is_number()) return py::int_(scalar.get<int64_t>());
  if (scalar.is_string()) return to_text(scalar.get<std::string>());
  return py::none();
}

}  // namespace

LiveTensor to_live_tensor(py::handle memory) {
  const auto name = field<std::string>(memory, "dtype");
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) throw BadInput("tensors of dtype " + name + " cannot be migrated");
  LiveTensor tensor{*dtype, field<Shape>(memory, "shape"), field<Shape>(memory, "strides"),
                    static_cast<std::byte*>(PyLong_AsVoidPtr(memory.attr("address").ptr()))};
  if (const auto shard = field<std::optional<std::pair<Shape, Shape>>>(memory, "shard"))
    tensor.shard = {shard->first, shard->second};
  if (field<bool>(memory, "is_addressable")) return tensor;
  tensor.transfer = [memory, width = size_bytes(*dtype)](const Box& box, std::byte* host,
                                                         bool to_host) {
    const py::gil_scoped_acquire lock;
    const auto bytes = py::memoryview::from_memory(host, element_count(box.size) * width, false);
    memory.attr("transfer")(box.start, box.size, bytes, to_host);
  };
  return tensor;
}

std::shared_ptr<LiveSource> to_live_source(py::handle held) {
  auto source = std::make_shared<LiveSource>(field<std::string>(held, "name"));
  const ValueId root = TreeBuilder(*source).add(held.attr("root"));
  source->set_root(root, field<bool>(held, "is_weights"));
  return source;
}

py::object to_python(const Checkpoint& checkpoint, ValueId node, const py::function& make_tensor,
                     Unfolding& unfolding) {
  const Tree& tree = checkpoint.tree;
  if (const std::optional<Json> scalar = plain_scalar(tree, node)) return scalar_to_python(*scalar);
  if (const auto* text = tree.get<std::string>(node))
    return py::bytes(*text).attr("decode")("utf-8", "surrogatepass");
  if (const auto* bytes = tree.get<value::Bytes>(node)) return py::bytes(bytes->bytes);
  if (const auto* tensor = tree.get<value::Tensor>(node)) {
    const TensorInfo& info = checkpoint.tensors[tensor->id];
    return make_tensor(tensor->id, dtype_name(info.dtype), info.shape);
  }
  const Items* items = tree.items(node);
  const std::vector<ValueId>* elements = plain_list(tree, node);
  if ((!items && !elements) || !unfolding.enter(node)) {
    const std::string type = tree.class_name(node);
    throw BadInput("state to be loaded holds " + (type.empty() ? "a value" : "a " + type) +
                       ", which is not plain data and is never built from a checkpoint",
                   "leave that state out, and restore it yourself");
  }
  const auto convert = [&](ValueId id) {
    return to_python(checkpoint, id, make_tensor, unfolding);
  };
  py::object result;
  if (items) {
    const py::dict dict;
    for (const auto& [key, item] : *items) dict[convert(key)] = convert(item);
    result = dict;
  } else {
    py::list list;
    for (const ValueId item : *elements) list.append(convert(item));
    const auto* sequence = tree.get<value::Sequence>(node);
    const bool is_list = sequence && sequence->kind == value::Sequence::Kind::list;
    result = is_list ? py::object(list) : py::object(py::tuple(list));
  }
  unfolding.leave();
  return result;
}

py::str to_text(const std::string& text) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

}  // namespace regraft::python
