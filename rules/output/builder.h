#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/plan/plan.h"
#include "rules/apply/apply.h"

namespace regraft {

// How the output is written, beyond what its checkpoint says.
struct OutputOptions {
  OutputFormat format;
  std::optional<Path> file{};  // Inside the output, which is then a folder.
  int64_t shard_size_bytes = 0;
  // Torch files beside the weights, such as optimizer.pt, by their roots in the output's tree.
  std::map<std::string, ValueId> torch_files{};
};

// The output as it is put together. It starts as a copy of the source.
class OutputBuilder {
 public:
  OutputBuilder(const LoadedCheckpoint& source, Graph& graph);

  Checkpoint output;
  OutputOptions options;
  std::vector<PlannedTensor> tensors;  // By TensorId.

  Tree& tree() { return output.tree; }
  Graph& graph() const { return graph_; }
  // The value of a tensor node, or null for any other node.
  Expr value_of(ValueId node);
  TensorId add_tensor(Expr value, std::string name, Span span = {}, bool buffer = false);
  ValueId add_node(Expr value, std::string name);
  // Copies another checkpoint into the tree, and returns its root.
  ValueId graft(const OpenedCheckpoint& other, const std::string& name);
  // Gives a value to each tensor that will be written, and to no other.
  void finish();
  // After finish(): forgets what will not be written, and numbers nodes and tensors anew.
  void compact();

 private:
  Graph& graph_;
  SourceId source_;
};

}  // namespace regraft
