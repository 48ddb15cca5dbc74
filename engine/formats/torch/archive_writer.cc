#include <unordered_map>

#include "engine/formats/pickle/pickler.h"
#include "engine/formats/torch/torch.h"
#include "engine/formats/torch/torch_types.h"
#include "engine/formats/writing.h"
#include "engine/formats/zip/zip_writer.h"

namespace regraft {
namespace {

// Pickles tensors as torch.save does, giving each a storage of exactly its own size.
class TensorPickler {
 public:
  explicit TensorPickler(std::span<const TensorInfo> tensors) : tensors_(tensors) {}

  // The tensor in each storage, indexed by the storage's key.
  const std::vector<TensorId>& storages() const { return storages_; }

  void write(Pickler& out, const value::Tensor& tensor) {
    if (tensor.bare_storage) {
      write_storage(out, tensor);
    } else if (tensor.parameter) {
      out.global("torch._utils",
                 tensor.attributes ? "_rebuild_parameter_with_state" : "_rebuild_parameter");
      out.opcode(Opcode::mark);
      write(out, {.id = tensor.id});
      out.boolean(requires_grad(tensor));
      write_empty_hooks(out);
      if (tensor.attributes) out.node(*tensor.attributes);
      finish_call(out);
    } else if (tensor.type && tensor.attributes) {
      out.global("torch._tensor", "_rebuild_from_type_v2");
      out.opcode(Opcode::mark);
      write_function(out, tensor);
      out.node(*tensor.type);
      write_arguments(out, tensor);
      out.node(*tensor.attributes);
      finish_call(out);
    } else {
      write_function(out, tensor);
      write_arguments(out, tensor);
      out.opcode(Opcode::reduce);
    }
  }

 private:
  DType dtype_of(const value::Tensor& tensor) const {
    const DType dtype = tensors_[tensor.id].dtype;
    return dtype == DType::any_float ? DType::float32 : dtype;
  }

  // The tensor may have been cast to a dtype that cannot have a gradient.
  bool requires_grad(const value::Tensor& tensor) const {
    const DTypeKind kind = kind_of(dtype_of(tensor));
    return tensor.requires_grad && (kind == DTypeKind::floating || kind == DTypeKind::complex);
  }

  void write_function(Pickler& out, const value::Tensor& tensor) const {
    out.global("torch._utils",
               storage_class(dtype_of(tensor)) ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3");
  }

  void write_arguments(Pickler& out, const value::Tensor& tensor) {
    const Shape& shape = tensors_[tensor.id].shape;
    out.opcode(Opcode::mark);
    write_storage(out, tensor);
    out.integer(0);
    write_integers(out, shape);
    write_integers(out, row_major_strides(shape));
    out.boolean(requires_grad(tensor));
    write_empty_hooks(out);
    if (!storage_class(dtype_of(tensor))) out.global("torch", torch_dtype_name(dtype_of(tensor)));
    out.opcode(Opcode::tuple);
  }

  void write_storage(Pickler& out, const value::Tensor& tensor) {
    const TensorInfo& info = tensors_[tensor.id];
    const auto [key, is_new] = keys_.emplace(tensor.id, storages_.size());
    if (is_new) storages_.push_back(tensor.id);
    const std::optional<std::string_view> typed = storage_class(dtype_of(tensor));
    out.opcode(Opcode::mark);
    out.text("storage");
    if (tensor.bare_storage && tensor.type) {
      out.node(*tensor.type);
    } else {
      out.global(typed ? "torch" : "torch.storage", typed.value_or("UntypedStorage"));
    }
    out.text(std::to_string(key->second));
    out.text("cpu");
    out.integer(typed ? element_count(info.shape) : info.size_bytes());
    out.opcode(Opcode::tuple);
    out.opcode(Opcode::binpersid);
  }

  static void write_integers(Pickler& out, const Shape& integers) {
    out.opcode(Opcode::mark);
    for (const int64_t integer : integers) out.integer(integer);
    out.opcode(Opcode::tuple);
  }

  static void write_empty_hooks(Pickler& out) {
    out.global("collections", "OrderedDict");
    out.opcode(Opcode::empty_tuple);
    out.opcode(Opcode::reduce);
  }

  static void finish_call(Pickler& out) {
    out.opcode(Opcode::tuple);
    out.opcode(Opcode::reduce);
  }

  std::span<const TensorInfo> tensors_;
  std::unordered_map<TensorId, size_t> keys_;
  std::vector<TensorId> storages_;
};

}  // namespace

FileLayout lay_out_torch_file(std::string name, const Tree& tree, ValueId root,
                              std::span<const TensorInfo> tensors, const Stamp& stamp) {
  // The prefix is fixed, so that the bytes do not depend on the file's name. `.format_version` is
  // left out: it promises PyTorch's exact layout, so loaders would compute wrong offsets.
  const std::string prefix = "archive/";
  TensorPickler tensor_pickler(tensors);
  ZipWriter zip;
  zip.add(prefix + "data.pkl",
          Pickler::dump(tree, root, [&](Pickler& out, const value::Tensor& tensor) {
            tensor_pickler.write(out, tensor);
          }));
  zip.add(prefix + "byteorder", "little");
  for (size_t key = 0; key < tensor_pickler.storages().size(); ++key) {
    const TensorId id = tensor_pickler.storages()[key];
    zip.add(prefix + "data/" + std::to_string(key), "", id, tensors[id].size_bytes());
  }
  zip.add(prefix + "version", "3\n");
  if (!stamp.empty()) zip.add(prefix + std::string(kTorchStampMember), stamp_json(stamp));
  return std::move(zip).finish(std::move(name));
}

OutputLayout lay_out_torch(const Checkpoint& output, const WriteOptions& options) {
  OutputLayout layout = layout_beside(options);
  layout.checksum_kind = ChecksumKind::crc32;
  layout.files.push_back(lay_out_torch_file(output_name(options), output.tree, output.root,
                                            output.tensors, output.stamp));
  layout.files.back().entry_point = true;
  leave_out_metadata(output, layout);
  return layout;
}

}  // namespace regraft
