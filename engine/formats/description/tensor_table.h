#pragma once

#include <span>

#include "engine/checkpoint/weights.h"
#include "engine/core/json.h"
#include "engine/core/limits.h"
#include "engine/core/yaml.h"

namespace regraft {

// A description's map from names to {dtype, shape}, both ways. Reading throws BadInput.
class TensorTableReader {
 public:
  explicit TensorTableReader(Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // Each returns a new node, with new tensors.
  ValueId read_table(const Yaml& table);
  ValueId read_tensor(const Yaml& row);

 private:
  std::vector<std::string> expand(const Yaml& pattern);
  TensorId add(const TensorInfo& info, const Yaml& row);

  Checkpoint& checkpoint_;
  int64_t names_left_ = kMaxTensors;
  int64_t name_bytes_left_ = kMaxTextBytes;
};

// Throws BadInput for the name of a tensor or an entry that no text can spell.
void check_describable(const Checkpoint& checkpoint, std::string_view name);
Json tensor_row(const TensorInfo& info);
Json tensor_table(const Checkpoint& checkpoint, std::span<const Weight> weights);

}  // namespace regraft
