#pragma once

#include <optional>
#include <string_view>

#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/weights.h"
#include "engine/core/json.h"

namespace regraft {

// The entries beside the weights, as far as they are plain data. NumPy scalars, Namespaces and
// tuples count; tensors and other objects are left out. Integer keys become text.
Json plain_entries(const Checkpoint& checkpoint, const Weights& weights);

ValueId add_plain_data(Tree& tree, const Json& data);

// A JSON or YAML side file. Empty if there is none of that name. Throws BadInput.
std::optional<Json> read_config(const Checkpoint& checkpoint, std::string_view name);

}  // namespace regraft
