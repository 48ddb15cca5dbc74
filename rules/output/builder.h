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
  std::optional<Location> path{};  // Of the checkpoint, or under `file` of the folder around it.
  std::optional<Path> file{};
  int64_t shard_size_bytes = 0;
  bool stores_tied_names = false;  // Even in a folder.
  std::map<std::string, RewrittenFile> rewritten_files{};
  std::vector<std::string> dropped_files{};
  std::vector<std::string> not_stored{};  // What is lost in any format.
  bool keeps_modules = false;  // A pickled module stays one, if its tensors keep their names.

  // For a live model: the rewritten file that holds its optimizer, and the node of its EMA.
  std::optional<std::string> live_optimizer{};
  std::optional<ValueId> live_ema{};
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
  // Copies another checkpoint into the tree, and returns where one of its nodes now is.
  ValueId graft(const OpenedCheckpoint& other, ValueId node, const std::string& name);
  // The side file of this name is written from the tree, and no longer copied.
  void rewrite_file(const std::string& name, RewrittenFile file);
  std::vector<ValueId> written_nodes() const;
  // Gives a value to each tensor that will be written, and to no other.
  void finish();
  // After finish(): forgets what will not be written, and numbers nodes and tensors anew.
  void compact();

 private:
  Graph& graph_;
  SourceId source_;
  std::map<const Checkpoint*, ValueId> grafted_;  // Where the nodes of each start.
};

}  // namespace regraft
