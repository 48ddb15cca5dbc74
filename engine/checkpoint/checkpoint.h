#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/stamp.h"
#include "engine/checkpoint/tree.h"
#include "engine/core/dtype.h"
#include "engine/core/shape.h"
#include "engine/storage/storage.h"

namespace regraft {

struct TensorInfo {
  DType dtype{};
  Shape shape;
  bool buffer = false;  // Known to be no parameter.
  // The data of a small tensor that a plan depends on, such as the shape of a quantized weight.
  std::shared_ptr<const std::string> content{};

  int64_t size_bytes() const { return regraft::size_bytes(dtype, element_count(shape)); }
  // As it is read and written: a tensor of a block type is rows of bytes.
  TensorInfo as_stored() const {
    if (!is_block_type(dtype)) return *this;
    TensorInfo bytes{DType::uint8, shape};
    bytes.shape.back() = regraft::size_bytes(dtype, shape.back());
    return bytes;
  }
};

// A file beside the weights: copied from `path`, unless it has `content`. A description
// knows only the names of most, and gives them neither.
struct SideFile {
  std::string name;  // Relative to the folder.
  std::optional<Location> path{};
  std::optional<std::string> content{};
};

// All that headers tell of a checkpoint. A plan's output is one too.
struct Checkpoint {
  Location path;
  std::string format;    // A name in the table of formats; of a description, the one it stands for.
  bool has_data = true;  // False for a description, or a model saved on the meta device.
  bool has_order = true;  // False where the format loses the model's order.

  Tree tree;
  ValueId root = 0;
  std::vector<TensorInfo> tensors;
  // The entry that holds the weights, where that needs no search: "/" for the top level.
  std::optional<std::string> weights_entry;
  // A format without entries, or a description that names none, stands for the weights whichever
  // entry a recipe asks for.
  bool weights_stand_alone = false;

  // A description's tree lacks most of the classes that its checkpoint needs.
  std::vector<value::Global> described_classes;

  // What the reader has passed over, for the report: "the optimizer's variables are left out".
  std::vector<std::string> notes;
  std::vector<std::string> without_values;  // Weights that it names, and that are left out.

  std::vector<SideFile> side_files;
  // What a folder holds that is neither read nor carried. The name of a folder ends in "/".
  std::vector<std::string> left_out;
  std::map<std::string, std::string> metadata;  // safetensors', less the stamp.
  // What a format needs to write its own kind of file again. Others ignore it.
  std::map<std::string, std::string> format_details;
  Stamp stamp;                      // The format's own.
  std::vector<Stamp> other_stamps;  // Those of shards that differ from the first.

  const SideFile* side_file(std::string_view name) const {
    const auto found = std::ranges::find(side_files, name, &SideFile::name);
    return found == side_files.end() ? nullptr : &*found;
  }
};

}  // namespace regraft
