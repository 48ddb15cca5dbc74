#include "rules/output/builder.h"

#include <utility>

#include "engine/checkpoint/objects.h"
#include "engine/checkpoint/tree.h"

namespace regraft {

OutputBuilder::OutputBuilder(const LoadedCheckpoint& source, Graph& graph)
    : output(*source.checkpoint),

      tensors(output.tensors.size()),
      graph_(graph),
      source_(source.source) {
  options.rewritten_files = source.rewritten_files;
  options.dropped_files = source.dropped_files;
  options.not_stored = source.not_stored;
}

Expr OutputBuilder::value_of(ValueId node) {
  const auto* tensor = output.tree.get<value::Tensor>(node);
  if (!tensor) return nullptr;
  PlannedTensor& planned = tensors[tensor->id];
  if (!planned.value)
    planned = {graph_.read(source_, tensor->id, output.tensors[tensor->id]), "an entry"};
  return planned.value;
}

TensorId OutputBuilder::add_tensor(Expr value, std::string name, Span span, bool buffer) {
  output.tensors.push_back({value->dtype, value->shape, buffer, known_content(value)});
  tensors.push_back({value, std::move(name), std::move(span)});
  return static_cast<TensorId>(tensors.size() - 1);
}

ValueId OutputBuilder::add_node(Expr value, std::string name) {
  return output.tree.add(value::Tensor{add_tensor(value, std::move(name))});
}

ValueId OutputBuilder::graft(const OpenedCheckpoint& other, ValueId node, const std::string& name) {
  const Checkpoint& grafted = *other.checkpoint;
  const auto first_node = static_cast<ValueId>(output.tree.size());
  const auto [known, is_new] = grafted_.try_emplace(&grafted, first_node);
  if (!is_new) return node + known->second;
  const auto first_tensor = static_cast<TensorId>(tensors.size());
  for (TensorId id = 0; id < std::ssize(grafted.tensors); ++id) {
    add_tensor(graph_.read(other.source, id, grafted.tensors[id]), name);
  }
  for (ValueId id = 0; id < std::ssize(grafted.tree); ++id) {
    Value copy = grafted.tree[id];
    for_each_child(copy, [&](ValueId& child) { child += first_node; });
    if (auto* tensor = std::get_if<value::Tensor>(&copy)) tensor->id += first_tensor;
    output.tree.add(std::move(copy));
  }
  return node + first_node;
}

void OutputBuilder::rewrite_file(const std::string& name, RewrittenFile file) {
  options.rewritten_files[name] = file;
  std::erase_if(output.side_files, [&](const SideFile& each) { return each.name == name; });
  std::erase(output.left_out, name);
}

std::vector<ValueId> OutputBuilder::written_nodes() const {
  std::vector<ValueId> roots = {output.root};
  for (const auto& [name, file] : options.rewritten_files) roots.push_back(file.root);
  if (options.live_ema) roots.push_back(*options.live_ema);
  return reachable_nodes(output.tree, std::move(roots));
}

void OutputBuilder::finish() {
  std::vector<bool> is_written(tensors.size());
  for (const ValueId node : written_nodes()) {
    if (value_of(node)) is_written[output.tree.get<value::Tensor>(node)->id] = true;
  }
  for (size_t id = 0; id < tensors.size(); ++id) {
    if (!is_written[id]) tensors[id] = {};
  }
}

void OutputBuilder::compact() {
  std::vector<TensorId> tensor_ids(tensors.size());
  TensorId count = 0;
  for (size_t id = 0; id < tensors.size(); ++id) {
    if (!tensors[id].value) continue;
    std::swap(tensors[count], tensors[id]);
    std::swap(output.tensors[count], output.tensors[id]);
    tensor_ids[id] = count++;
  }
  tensors.resize(count);
  tensors.shrink_to_fit();
  output.tensors.resize(count);
  output.tensors.shrink_to_fit();
  std::vector<ValueId*> roots = {&output.root};
  for (auto& [name, file] : options.rewritten_files) roots.push_back(&file.root);
  prune_tree(tree(), roots);
  for (ValueId id = 0; id < std::ssize(tree()); ++id) {
    if (auto* tensor = std::get_if<value::Tensor>(&tree()[id])) tensor->id = tensor_ids[tensor->id];
  }
}

}  // namespace regraft
