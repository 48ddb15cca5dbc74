#pragma once

#include <bit>
#include <cstring>

#include "engine/checkpoint/plain_data.h"
#include "engine/formats/formats.h"
#include "tests/unit/driver/arrays.h"

namespace regraft::testing {

using Names = std::vector<std::string>;

// All that a checkpoint holds, under paths such as "optimizer/state/0/exp_avg".
class Contents {
 public:
  explicit Contents(const Location& path) {
    const std::unique_ptr<Source> source = make_source(open_checkpoint(path));
    const Checkpoint& checkpoint = source->checkpoint();
    format = checkpoint.format;
    for (const AppliedRecipe& applied : checkpoint.stamp.recipes) stamp.push_back(applied.recipe);
    collect(*source, checkpoint.root, "");
    source->verify([] {});
  }

  const Array& operator[](const std::string& path) const {
    REQUIRE_MESSAGE(tensors.contains(path), "there is no tensor ", path);
    return tensors.at(path);
  }

  // The tensors whose paths start with `prefix`, without it.
  Arrays under(const std::string& prefix) const {
    Arrays found;
    for (const auto& [path, array] : tensors) {
      if (path.starts_with(prefix)) found[path.substr(prefix.size())] = array;
    }
    return found;
  }

  std::string format;
  Arrays tensors;
  Names order;                               // Of the tensors.
  std::map<std::string, std::string> plain;  // Numbers, strings and the like, as JSON.
  Names stamp;

 private:
  void collect(const Source& source, ValueId node, const std::string& path) {
    const Tree& tree = source.checkpoint().tree;
    const std::string prefix = path.empty() ? "" : path + "/";
    if (const auto* tensor = tree.get<value::Tensor>(node)) {
      tensors[path] = read_array(source, tensor->id);
      order.push_back(path);
    } else if (const Items* items = tree.items(node)) {
      for (const auto& [key, item] : *items)
        collect(source, item, prefix + tree.key_text(key).value());
    } else if (const std::vector<ValueId>* elements = tree.elements(node)) {
      for (size_t i = 0; i < elements->size(); ++i)
        collect(source, (*elements)[i], prefix + std::to_string(i));
    } else {
      plain[path] = dump_json(plain_scalar(tree, node).value());
    }
  }

  static Array read_array(const Source& source, TensorId id) {
    const TensorInfo& info = source.checkpoint().tensors[id];
    const int64_t element_bytes = size_bytes(info.dtype);
    REQUIRE(element_bytes <= 4);  // A double holds such bits exactly.
    std::vector<std::byte> bytes(element_count(info.shape) * element_bytes);
    source.read(id, whole_box(info.shape), bytes.data());
    Array array{info.shape, {}, info.dtype};
    for (size_t at = 0; at < bytes.size(); at += element_bytes) {
      uint32_t bits = 0;
      std::memcpy(&bits, &bytes[at], element_bytes);
      array.values.push_back(info.dtype == DType::float32 ? std::bit_cast<float>(bits)
                                                          : static_cast<double>(bits));
    }
    return array;
  }
};

}  // namespace regraft::testing
