#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rules/quantized/scheme.h"

namespace regraft {

// A scheme that `quantize` can give a plain weight.
struct Preset {
  std::string_view name;
  std::string_view scheme;
  // Fills in the settings, and tensors of the right dtypes and shapes.
  void (*sketch)(Graph&, Expr plain, int64_t group_size, StoredWeight&);
  int64_t group_size = 0;  // The default, if it can be set.

  bool is_for_gguf() const { return scheme == "GGUF"; }
};
const std::vector<Preset>& all_presets();

// A weight that is stored as the preset would store `plain`, but has no values yet.
StoredWeight sketch_weight(Graph& graph, const Preset& preset, const std::string& name, Expr plain,
                           int64_t group_size);

}  // namespace regraft
