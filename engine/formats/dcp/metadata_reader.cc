#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>

#include "engine/conventions/megatron.h"
#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/dcp/dcp.h"
#include "engine/formats/dcp/metadata.h"
#include "engine/formats/pickle/pickler.h"
#include "engine/formats/pickle/unpickler.h"
#include "engine/formats/reading.h"
#include "engine/formats/torch/torch_types.h"

namespace regraft {
namespace {

class DcpMetadataReader {
 public:
  explicit DcpMetadataReader(const InputFile& file)
      : path_(file.path()), pickle_(unpickle(file)), tree_(pickle_.tree) {}

  DcpMetadata read() && {
    for (const auto& [index, place] : map_at(attribute(pickle_.root, "storage_data")))
      add_place(index, place);
    const Items& described = map_at(attribute(pickle_.root, "state_dict_metadata"));
    if (std::ssize(described) > kMaxTensors) fail_past_limit(path_, kMaxTensors, "tensors");

    // Ranks share out the items, and only `planner_data` has them in the state dict's order.
    std::unordered_map<std::string, std::pair<size_t, ValueId>> paths;
    const std::optional<ValueId> planned = find_attribute(pickle_.root, "planner_data");
    DcpMetadata metadata{.is_flattened = planned && tree_.items(*planned)};
    if (metadata.is_flattened) {
      for (const auto& [key, path] : map_at(*planned))
        paths.try_emplace(text_at(key), paths.size(), path);
    }
    std::multimap<size_t, DcpItem> items;
    for (const auto& [key, description] : described) {
      DcpItem item = read_item(text_at(key), description);
      const auto path = paths.find(item.key);
      item.path =
          path == paths.end() ? std::vector<DcpStep>{item.key} : steps_at(path->second.second);
      items.emplace(path == paths.end() ? paths.size() : path->second.first, std::move(item));
    }

    for (auto& [place, item] : items) metadata.items.push_back(std::move(item));
    if (const auto stamp = find_attribute(pickle_.root, kDcpStampAttribute)) {
      metadata.stamp = parse_stamp(tree_.text(*stamp).value_or(""), path_.string());
    }
    metadata.attributes = own_attributes();
    return metadata;
  }

 private:
  std::string own_attributes() {
    constexpr std::string_view kWrittenAnew[] = {
        "state_dict_metadata", "planner_data",         "storage_data", "storage_meta", "version",
        kDcpStampAttribute,    kMegatronPlansAttribute};
    Items own = map_at(tree_.get<value::Object>(pickle_.root)->state.value());
    std::erase_if(own, [&](const auto& item) {
      return std::ranges::count(kWrittenAnew, text_at(item.first)) > 0;
    });
    if (own.empty()) return {};
    return Pickler::dump(tree_, pickle_.tree.add(value::Dict{std::move(own)}), nullptr);
  }

  [[noreturn]] void fail() const {
    fail_damaged(path_, "it is not what torch.distributed.checkpoint writes");
  }

  std::optional<ValueId> find_attribute(ValueId node, std::string_view name) const {
    constexpr size_t kMaxAttributes = 100;
    const auto* object = tree_.get<value::Object>(node);
    if (!object || !object->state || map_at(*object->state).size() > kMaxAttributes) fail();
    const std::optional<ValueId> found = tree_.find(*object->state, name);
    return found && tree_.get<value::None>(*found) ? std::nullopt : found;
  }

  ValueId attribute(ValueId node, std::string_view name) const {
    const std::optional<ValueId> found = find_attribute(node, name);
    if (!found) fail();
    return *found;
  }

  const Items& map_at(ValueId node) const {
    if (!tree_.items(node)) fail();
    return *tree_.items(node);
  }

  const std::vector<ValueId>& list_at(ValueId node) const {
    if (!tree_.elements(node)) fail();
    return *tree_.elements(node);
  }

  std::string text_at(ValueId node) {
    const auto text = tree_.text(node);
    if (!text) fail();
    text_bytes_ += std::ssize(*text);
    if (text_bytes_ > kMaxHeaderBytes) fail_past_limit(path_, kMaxHeaderBytes, "bytes of names");
    return std::string(*text);
  }

  int64_t size_at(ValueId node) const {
    const auto* size = tree_.get<int64_t>(node);
    if (!size || *size < 0 || *size >> 60 != 0) fail();
    return *size;
  }

  Shape shape_at(ValueId node) const {
    std::optional<Shape> shape = integers_of(tree_, node);
    if (!shape) fail();
    return std::move(*shape);
  }

  std::vector<DcpStep> steps_at(ValueId node) {
    std::vector<DcpStep> steps;
    if (list_at(node).empty() || std::ssize(list_at(node)) > kMaxNesting) fail();
    for (const ValueId step : list_at(node)) {
      steps.push_back(tree_.text(step) ? DcpStep(text_at(step)) : DcpStep(size_at(step)));
    }
    return steps;
  }

  void add_place(ValueId index, ValueId place) {
    const auto transforms = find_attribute(place, "transform_descriptors");
    if (transforms && !list_at(*transforms).empty()) {
      throw BadInput(fmt::format("{} is for data saved through {}, which cannot be read",
                                 path_.string(), text_at(list_at(*transforms)[0])),
                     "load it with dcp.load, and save it without extensions");
    }
    const auto offset = find_attribute(index, "offset");
    places_[{text_at(attribute(index, "fqn")), offset ? shape_at(*offset) : Shape{}}] = {
        .file = text_at(attribute(place, "relative_path")),
        .offset_bytes = size_at(attribute(place, "offset")),
        .size_bytes = size_at(attribute(place, "length"))};
  }

  // Each place is taken once, which bounds the pieces by the size of the file.
  void add_piece(DcpItem& item, Box box) {
    auto place = places_.extract({item.key, box.start});
    if (!place)
      fail_damaged(path_, fmt::format("it does not say where a part of {} lies", item.key));
    place.mapped().box = std::move(box);
    item.pieces.push_back(std::move(place.mapped()));
  }

  DcpItem read_item(std::string key, ValueId description) {
    DcpItem item{std::move(key)};
    if (tree_.class_name(description).ends_with(".BytesStorageMetadata")) {
      add_piece(item, {});
      return item;
    }
    // The state of TensorProperties is a tuple that starts with the dtype.
    const auto* properties = tree_.get<value::Object>(attribute(description, "properties"));
    if (!properties || !properties->state || list_at(*properties->state).empty()) fail();
    const std::optional<DType> dtype = torch_dtype(tree_, list_at(*properties->state)[0]);
    if (!dtype)
      throw BadInput(
          fmt::format("{}: {} has a quantized or unknown dtype", path_.string(), item.key));
    item.tensor = {*dtype, shape_at(attribute(description, "size"))};
    check_shape(path_, item.key, item.tensor->shape);
    for (const ValueId chunk : list_at(attribute(description, "chunks"))) {
      Box box{shape_at(attribute(chunk, "offsets")), shape_at(attribute(chunk, "sizes"))};
      check_shape(path_, item.key, box.size);
      // Ranks that are left without rows save empty chunks, all at one offset.
      if (++chunk_count_ > kMaxPickleValues) fail_past_limit(path_, kMaxPickleValues, "chunks");
      if (element_count(box.size) > 0) add_piece(item, std::move(box));
    }
    return item;
  }

  const Location& path_;
  Pickle pickle_;
  const Tree& tree_;
  std::map<std::pair<std::string, Shape>, DcpPiece> places_;
  int64_t text_bytes_ = 0;
  int64_t chunk_count_ = 0;
};

}  // namespace

DcpMetadata read_dcp_metadata(const InputFile& file) { return DcpMetadataReader(file).read(); }

}  // namespace regraft
