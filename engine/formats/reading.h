#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/checkpoint/stored.h"

namespace regraft {

// A checkpoint of a format without entries: its root is the map of weights, so far empty.
StoredCheckpoint flat_checkpoint(const Location& path, std::string format);
void add_weight(Checkpoint& flat, std::string name, Value value);

// Throws BadInput unless the shape is within the limits. `name` is for the message.
void check_shape(const Location& path, std::string_view name, const Shape& shape);
// Refuses a text that is past the limit on tensors without parsing it, which would take seconds and
// gigabytes. `mark` is something that it has once for each tensor, and hardly elsewhere.
void check_row_count(const Location& path, std::string_view text, std::string_view mark);
// Throws BadInput past the limit on tensors.
TensorId add_tensor(StoredCheckpoint& stored, TensorInfo info, std::vector<Chunk> chunks);
// Adds a record, and returns the row-major chunk that starts with it.
Chunk add_record(StoredCheckpoint& stored, Record record, Box box);

// Throws BadInput unless the chunks' boxes fill the shape, each place once.
void check_tiling(const Location& path, std::string_view name, const Shape& shape,
                  const std::vector<Chunk>& chunks);

// Moves the values, tensors and records of `part` into `whole`. Returns where its root now is.
ValueId absorb(StoredCheckpoint& whole, StoredCheckpoint part);

}  // namespace regraft
