#pragma once

#include "engine/formats/deepspeed/rank_files.h"
#include "engine/formats/reading.h"

namespace regraft {

using ParameterShapes = std::vector<std::pair<std::string, Shape>>;

// Joins what the ranks each hold a flat part of, into tensors of `whole`. Throws BadInput.
class ZeroPartitions {
 public:
  // With `is_by_parameter`, as in stage 3, each parameter is cut into equal parts. Else a group is.
  ZeroPartitions(StoredCheckpoint& whole, bool is_by_parameter)
      : whole_(whole), is_by_parameter_(is_by_parameter) {}

  // A tensor for each parameter, from the one that each rank's file has at these keys.
  std::vector<TensorId> join(const std::vector<StoredCheckpoint>& ranks, const std::string& entry,
                             const ParameterShapes& group);
  // A new tensor with the values of one of a rank's, which must be dense.
  TensorId copy(const StoredCheckpoint& rank, TensorId tensor);

 private:
  FlatRun run_of(const StoredCheckpoint& rank, TensorId tensor);

  StoredCheckpoint& whole_;
  bool is_by_parameter_;
  std::map<const Record*, int32_t> records_;  // Their indices in `whole`.
};

}  // namespace regraft
