#include "rules/output/module_names.h"

#include <algorithm>
#include <unordered_set>

#include "engine/conventions/transformers.h"

namespace regraft {

ModuleNames::ModuleNames(const MigratedWeights& view, bool of_quantized) {
  const auto is_head = [](const Tensor& tensor) { return tensor.name.ends_with(kLmHeadName); };
  const bool has_head = std::ranges::any_of(view.tensors, is_head);
  for (const SourceTensor& origin : view.origins) {
    // A head that loses its tensor is tied, and is still a module.
    const std::string module = layer_name(origin.name);
    if (origin.is_quantized == of_quantized)
      add(module, origin.name.ends_with(kLmHeadName) && !has_head && !of_quantized ? module : "");
  }
  for (const Tensor& tensor : view.tensors) {
    for (const int index : tensor.lineage.origin_list()) {
      const SourceTensor& origin = view.origins[index];
      if (origin.is_quantized == of_quantized && tensor.holds_codes() == of_quantized)
        add(layer_name(origin.name), layer_name(tensor.name));
    }
  }
}

// An empty `fresh` only makes the old names known.
void ModuleNames::add(const std::string& old, const std::string& fresh) {
  const auto note = [&](const std::string& name, const std::string& successor) {
    std::vector<std::string>& known = successors_[name];
    if (!fresh.empty() && (known.empty() || known.back() != successor)) known.push_back(successor);
  };
  note(old, fresh);
  for (size_t dot = old.find('.'); dot != std::string::npos; dot = old.find('.', dot + 1)) {
    const std::string first = old.substr(0, dot);
    const std::string last = old.substr(dot + 1);
    const bool keeps_first = fresh.starts_with(first + ".");
    const bool keeps_last = fresh.ends_with("." + last);
    note(first,
         keeps_first ? first : fresh.substr(0, fresh.size() - (keeps_last ? last.size() + 1 : 0)));
    note(last, keeps_last ? last : fresh.substr(keeps_first ? dot + 1 : 0));
  }
}

Json ModuleNames::follow(const Json& names) const {
  if (names.is_string()) {
    const Json all = follow(Json::array({names}));
    return all.size() == 1 ? all[0] : names;
  }
  if (!names.is_array()) return names;
  Json followed = Json::array();
  std::unordered_set<std::string> seen;
  for (const Json& name : names) {
    const auto found =
        name.is_string() ? successors_.find(name.get<std::string>()) : successors_.end();
    if (found == successors_.end()) {
      followed.push_back(name.is_array() ? follow(name) : name);
      continue;
    }
    for (const std::string& successor : found->second) {
      if (seen.insert(successor).second) followed.push_back(successor);
    }
  }
  return followed;
}

}  // namespace regraft
