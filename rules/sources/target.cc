#include "rules/sources/target.h"

#include <fmt/format.h>

#include "engine/conventions/pytorch.h"
#include "rules/syntax/reject.h"

namespace regraft {

Target make_target(const LoadedCheckpoint& loaded, bool unwrap, Graph& graph) {
  Target target{loaded.checkpoint->path, loaded.checkpoint->has_data, loaded.has_order,
                loaded.source};
  std::unordered_map<TensorId, size_t> first_names;
  for (const Weight& weight : loaded.weights.items) {
    const size_t index = target.tensors.size();
    const TargetTensor& added = target.tensors.emplace_back(TargetTensor{
        unwrap ? unwrapped(weight.name) : weight.name, weight.name,
        weight.tensor ? loaded.read(graph, *weight.tensor) : nullptr, weight.buffer,
        weight.tensor ? first_names.emplace(*weight.tensor, index).first->second : index});
    if (!target.by_name.emplace(added.name, index).second) {
      reject(fmt::format("unwrapped, two of the target's names are both {}", added.name),
             "turn `unwrap` off", {}, Code::collision);
    }
  }
  return target;
}

}  // namespace regraft
