#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "rules/quantized/scheme.h"

namespace regraft {

struct NamedValue {
  std::string_view name;
  Expr value{};  // Null for what is no tensor.
};

struct FoundWeight {
  StoredWeight weight;                        // Not read yet.
  std::map<std::string, size_t> positions{};  // Of its parts among the tensors, by role.
};

// Finds the tensors that form quantized weights, by their names and dtypes. `settings_of` is given
// the position of what may be codes, and the name of their weight.
std::vector<FoundWeight> find_quantized(
    const std::vector<NamedValue>& tensors,
    const std::function<LayerSettings(size_t, const std::string&)>& settings_of);

// What any scheme may store beside a weight, for the layer as a whole, and how layers that are
// joined combine it. With no `join`, theirs must be equal.
struct LayerExtra {
  std::string_view role;
  std::optional<op::Elementwise::Kind> join{};
};
const std::vector<LayerExtra>& layer_extras();

// Whether a name is that of codes or scales, and of nothing else.
bool is_name_of_a_part(std::string_view name);
// Scales of activations and of the KV cache, which a plain model has no use for.
bool is_run_time_scale(std::string_view name, const Shape& shape);

}  // namespace regraft
