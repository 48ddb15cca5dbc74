#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/stored.h"

namespace regraft {

// Creates an empty checkpoint for a format that holds only weights, so its root is the state dict.
StoredCheckpoint flat_checkpoint(const Location& path, std::string format);
void add_weight(Checkpoint& flat, std::string name, Value value);

// Throws BadInput unless the shape is within the limits. `name` is for the message.
void check_shape(const Location& path, std::string_view name, const Shape& shape);
// Rejects a text with too many tensors before it is parsed, which would take seconds and gigabytes.
// `mark` is a string that occurs once for each tensor, and rarely elsewhere.
void check_row_count(const Location& path, std::string_view text, std::string_view mark);
// Throws BadInput if there are too many tensors.
TensorId add_tensor(StoredCheckpoint& stored, TensorInfo info, std::vector<Chunk> chunks);
// Adds a record, and returns a row-major chunk at its start.
Chunk add_record(StoredCheckpoint& stored, Record record, Box box);

// Throws BadInput unless the chunks' boxes cover each element of the shape exactly once.
void check_tiling(const Location& path, std::string_view name, const Shape& shape,
                  const std::vector<Chunk>& chunks);

// Elements that lie one after another in a record.
struct FlatRun {
  int32_t record = 0;
  int64_t offset_bytes = 0;
  int64_t count = 0;
  bool big_endian = false;
};
// The elements of a tensor that is dense and row-major. Empty for any other.
std::optional<FlatRun> flat_run(const StoredCheckpoint& stored, TensorId tensor);
// A tensor whose elements, in row-major order, are those of the runs. They must be as many.
TensorId add_joined(StoredCheckpoint& stored, TensorInfo info, const std::vector<FlatRun>& runs);
// The same for the whole of some tensors of one dtype. Throws BadInput if they do not fill the
// shape.
value::Tensor join_pieces(StoredCheckpoint& stored, std::string_view name, const Shape& shape,
                          const std::vector<ValueId>& pieces);

// The leaves of nested maps and lists, each under its keys joined by "/". Empty if `is_leaf`
// refuses one, or a key is no text.
std::optional<Items> flattened(Tree& tree, ValueId root,
                               const std::function<bool(ValueId)>& is_leaf);

// Moves the values, tensors and records of `part` into `whole`. Returns the new id of its root.
ValueId absorb(StoredCheckpoint& whole, StoredCheckpoint part);

}  // namespace regraft
