#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/plan/graph.h"
#include "rules/actions/quantized_weights.h"
#include "rules/actions/tensor.h"

namespace regraft {

// Named tensors, in order.
class WorkingSet {
 public:
  using Iterator = std::list<Tensor>::iterator;

  Iterator begin() { return tensors_.begin(); }
  Iterator end() { return tensors_.end(); }
  size_t size() const { return tensors_.size(); }
  Iterator find(std::string_view name);
  std::vector<std::string> names() const;

  // The name must be free.
  Iterator insert(Iterator before, Tensor tensor);
  // Frees the name, and leaves the tensor to mark its place until it is erased.
  void retire(Iterator place);
  void erase(Iterator retired) { tensors_.erase(retired); }

 private:
  std::list<Tensor> tensors_;
  std::unordered_map<std::string_view, Iterator> by_name_;
};

struct TargetTensor {
  std::string name;         // As rules see it.
  std::string stored_name;  // With its wrappers, under `unwrap`.
  Expr value{};             // Null for `_extra_state`.
  bool buffer = false;
  size_t first_tied = 0;  // The first name that is tied to this one, or itself.
  ValueId node = 0;
};

struct Target {
  std::string path;
  bool has_data = false;
  bool has_order = true;
  SourceId source;  // In its Read expressions.
  std::vector<TargetTensor> tensors;
  std::unordered_map<std::string, size_t> by_name;

  const TargetTensor* find(const std::string& name) const;
  std::vector<std::string> names() const;
};

// What lasts as long as the plan.
struct Arena {
  Graph graph;
  std::deque<Change> changes;
  std::deque<StoredWeight> quantized;
  int64_t action_index = 0;
  uint64_t identities_made = 0;

  uint64_t fresh_identity() { return derive_identity(0, ++identities_made); }
};

// All that rules read and change.
struct Workspace {
  Arena& arena;
  Diagnostics& diagnostics;
  const Target* target = nullptr;
  uint64_t seed = 0;
  DType common_float = DType::float32;  // The source's commonest, for `float` in a target.
  WorkingSet tensors{};
  std::vector<Drop> drops{};
  int64_t names_searched = 0;
  QuantizedWeights quantized{arena.graph, arena.quantized};
  Json config_edits = Json::object();  // Keys of the config that an action has made stale, by path.

  DType concrete(DType dtype) const { return dtype == DType::any_float ? common_float : dtype; }
  // "the nearest name at this point is ...". Empty once many names have been searched, so that a
  // recipe with 100,000 mistakes is refused as fast as one with few.
  std::string nearest_help(std::string_view name);
  std::optional<std::string> nearest_among(std::string_view name,
                                           const std::vector<std::string>& names);
  // Adds to the tensor's lineage.
  void record(Tensor& tensor, const Span& span, std::string_view action, std::string note = {});
  void record_drop(const Tensor& tensor, const Span& span, std::string_view action,
                   std::string note = {});
};

}  // namespace regraft
