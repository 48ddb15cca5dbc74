#include <algorithm>

#include "engine/conventions/diffusers.h"
#include "rules/output/pipeline.h"

namespace regraft {

MigratedWeights component_view(const MigratedWeights& result, const std::string& component) {
  const auto is_own = [&](const auto& each) { return component_of(each.name) == component; };
  const auto take_off_prefix = [&](auto& each) {
    if (is_own(each)) each.name.erase(0, component.size() + 1);
  };
  MigratedWeights view{.origins = {}, .order = result.order};
  std::ranges::copy_if(result.tensors, std::back_inserter(view.tensors), is_own);

  // Its origins are those of its name, and whatever else its tensors are made of.
  std::map<int, int> places;
  for (int i = 0; i < std::ssize(result.origins); ++i) {
    if (is_own(result.origins[i])) places[i];
  }
  for (const Tensor& tensor : view.tensors) {
    for (const int origin : tensor.lineage.origin_list()) places[origin];
  }
  for (auto& [origin, place] : places) {
    place = static_cast<int>(view.origins.size());
    take_off_prefix(view.origins.emplace_back(result.origins[origin]));
  }
  const auto renumber = [&](Lineage& lineage) {
    std::vector<int> origins;
    for (const int origin : lineage.origin_list()) {
      if (places.contains(origin)) origins.push_back(places[origin]);
    }
    lineage.origins = std::make_shared<const std::vector<int>>(std::move(origins));
  };
  for (Tensor& tensor : view.tensors) {
    take_off_prefix(tensor);
    renumber(tensor.lineage);
  }
  for (Drop drop : result.drops) {
    renumber(drop.lineage);
    if (!drop.lineage.origin_list().empty()) view.drops.push_back(std::move(drop));
  }

  if (!result.plain_view) return view;
  MigratedWeights plain = component_view(*result.plain_view, component);
  const bool was_quantized = std::ranges::any_of(plain.origins, &SourceTensor::is_quantized);
  plain.quantization = was_quantized ? result.plain_view->quantization : Json::object();
  if (was_quantized || std::ranges::any_of(plain.tensors, &Tensor::part_of))
    view.plain_view = std::make_shared<const MigratedWeights>(std::move(plain));
  return view;
}

}  // namespace regraft
