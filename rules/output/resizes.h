#pragma once

#include <map>

#include "rules/apply/apply.h"

namespace regraft {

// What the rules did to the sizes that a config gives: the lengths of axes, and lists of modules.
class Resizes {
 public:
  struct Axis {
    std::string tensor;
    int64_t size = 0;
  };
  struct List {
    std::string name;  // "model.layers"
    int64_t old_size = 0;
    int64_t size = 0;
    int64_t first_changed = 0;  // The modules before this index are the old ones.
    bool has_new_gap = false;   // Its indices no longer run from 0.
    std::map<int64_t, int64_t> old_indices{};

    bool is_changed() const { return size != old_size || first_changed < size; }
    bool is_of_experts() const { return name.find("expert") != std::string::npos; }
  };

  explicit Resizes(const MigratedWeights& result);

  // A tensor with this many rows, which now come in another order.
  std::optional<std::string> reordered_rows(int64_t count) const;
  // The token embedding, if this row of it is gone or has moved. With no `row`, if any is.
  std::optional<std::string> moved_token(std::optional<int64_t> row) const;

  std::multimap<int64_t, Axis> axes;              // Those that changed, by their old size.
  std::multimap<int64_t, std::string> kept_axes;  // The tensor of each other one, by its size.
  std::vector<List> lists;                        // Changed or not.

 private:
  void find_axes();
  void find_lists();

  const MigratedWeights& result_;
  std::vector<std::pair<const Tensor*, const SourceTensor*>> successors_;
};

}  // namespace regraft
