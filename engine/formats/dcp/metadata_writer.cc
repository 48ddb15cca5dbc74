#include <map>

#include "engine/formats/dcp/dcp.h"
#include "engine/formats/dcp/metadata.h"
#include "engine/formats/pickle/pickler.h"
#include "engine/formats/pickle/unpickler.h"
#include "engine/formats/torch/torch_types.h"

namespace regraft {
namespace {

constexpr const char* kMetadataModule = "torch.distributed.checkpoint.metadata";

class DcpMetadataWriter {
 public:
  explicit DcpMetadataWriter(Pickle own_attributes)
      : tree_(std::move(own_attributes.tree)), own_attributes_(own_attributes.root) {}

  std::string write(const DcpMetadata& metadata) && {
    Items described;
    Items paths;
    Items places;
    for (const DcpItem& item : metadata.items) {
      const ValueId key = tree_.add(item.key);
      described.emplace_back(
          key, item.tensor ? tensor_metadata(item) : object("BytesStorageMetadata", std::nullopt));
      std::vector<ValueId> steps;
      for (const DcpStep& step : item.path) {
        steps.push_back(std::visit([&](const auto& part) { return tree_.add(part); }, step));
      }
      paths.emplace_back(key, tree_.add_tuple(std::move(steps)));
      for (const DcpPiece& piece : item.pieces) {
        const ValueId offset = item.tensor ? torch_size(piece.box.start) : none_;
        const ValueId index = object(
            "MetadataIndex", attributes({{"fqn", key}, {"offset", offset}, {"index", none_}}));
        const ValueId place = attributes({{"relative_path", text(piece.file)},
                                          {"offset", tree_.add(piece.offset_bytes)},
                                          {"length", tree_.add(piece.size_bytes)}});
        places.emplace_back(
            index, object("_StorageInfo", place, "torch.distributed.checkpoint.filesystem"));
      }
    }
    const ValueId planned =
        metadata.is_flattened ? tree_.add(value::Dict{std::move(paths)}) : none_;
    const ValueId state =
        attributes({{"state_dict_metadata", tree_.add(value::Dict{std::move(described)})},
                    {"planner_data", planned},
                    {"storage_data", tree_.add(value::Dict{std::move(places)})},
                    {"storage_meta", none_},
                    {"version", text("1.0.0")}});
    for (const auto& own : *tree_.items(own_attributes_)) tree_.items(state)->push_back(own);
    if (!metadata.stamp.empty())
      tree_.set(state, kDcpStampAttribute, text(stamp_json(metadata.stamp)));
    return Pickler::dump(tree_, object("Metadata", state), nullptr);
  }

 private:
  ValueId text(const std::string& string) {
    const auto [found, is_new] = texts_.try_emplace(string);
    if (is_new) found->second = tree_.add(string);
    return found->second;
  }

  ValueId global(const std::string& module, const std::string& name) {
    const auto [found, is_new] = globals_.try_emplace(name);
    if (is_new) found->second = tree_.add(value::Global{module, name});
    return found->second;
  }

  ValueId call(const std::string& module, const std::string& name, ValueId argument) {
    return tree_.add(
        value::Object{.callable = global(module, name), .arguments = tree_.add_tuple({argument})});
  }

  ValueId attributes(std::initializer_list<std::pair<std::string, ValueId>> values) {
    value::Dict dict;
    for (const auto& [name, node] : values) dict.items.emplace_back(text(name), node);
    return tree_.add(std::move(dict));
  }

  ValueId object(const std::string& name, std::optional<ValueId> state,
                 const std::string& module = kMetadataModule) {
    return tree_.add(value::Object{.kind = value::Object::Kind::newobj,
                                   .callable = global(module, name),
                                   .arguments = no_arguments_,
                                   .state = state});
  }

  ValueId torch_size(const Shape& shape) {
    if (const auto found = sizes_.find(shape); found != sizes_.end()) return found->second;
    std::vector<ValueId> sizes;
    for (const int64_t size : shape) sizes.push_back(tree_.add(size));
    return sizes_[shape] = call("torch", "Size", tree_.add_tuple(std::move(sizes)));
  }

  // (dtype, layout, requires_grad, memory format, pin_memory)
  ValueId properties(DType dtype) {
    if (const auto found = properties_.find(dtype); found != properties_.end())
      return found->second;
    const ValueId no = tree_.add(false);
    const ValueId state =
        tree_.add_tuple({global("torch", std::string(torch_dtype_name(dtype))),
                         call("torch.serialization", "_get_layout", text("torch.strided")), no,
                         call(kMetadataModule, "_MEM_FORMAT_ENCODING", tree_.add(int64_t{0})), no});
    return properties_[dtype] = object("TensorProperties", state);
  }

  ValueId tensor_metadata(const DcpItem& item) {
    value::Sequence chunks;
    for (const DcpPiece& piece : item.pieces) {
      const ValueId box = attributes(
          {{"offsets", torch_size(piece.box.start)}, {"sizes", torch_size(piece.box.size)}});
      chunks.items.push_back(object("ChunkStorageMetadata", box));
    }
    return object("TensorStorageMetadata",
                  attributes({{"properties", properties(item.tensor->dtype)},
                              {"size", torch_size(item.tensor->shape)},
                              {"chunks", tree_.add(std::move(chunks))}}));
  }

  Tree tree_;
  ValueId own_attributes_;
  ValueId none_ = tree_.add(value::None{});
  ValueId no_arguments_ = tree_.add_tuple({});
  std::map<std::string, ValueId> texts_;
  std::map<std::string, ValueId> globals_;
  std::map<Shape, ValueId> sizes_;
  std::map<DType, ValueId> properties_;
};

}  // namespace

std::string dcp_metadata_pickle(const DcpMetadata& metadata) {
  constexpr const char* kEmptyDictPickle = "}.";
  const std::string own = metadata.attributes.empty() ? kEmptyDictPickle : metadata.attributes;
  return DcpMetadataWriter(unpickle(*memory_input(kDcpMetadataName, own))).write(metadata);
}

}  // namespace regraft
