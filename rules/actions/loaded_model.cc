#include "rules/actions/loaded_model.h"

#include <algorithm>

#include "engine/conventions/transformers.h"
#include "rules/syntax/reject.h"

namespace regraft {

LoadedModel::LoadedModel(Graph& graph, Json its_config, const std::vector<Item>& stored,
                         bool converts)
    : config(std::move(its_config)) {
  Diagnostics is_another_model;
  attempt(is_another_model, [&] { names = std::make_shared<ModelNames>(config); });
  if (names && converts)
    attempt(refusals, [&] { conversions = convert_names(graph, *names, NameSet::loaded, stored); });
  if (conversions.empty()) {
    for (const Item& item : stored) conversions.push_back({nullptr, {{item}}, {item}});
  }
  items = results_of(conversions);
  for (const Item& item : items) {
    const Tensor& tensor = item.tensor;
    if (tensor.value) by_name_.emplace(tensor.name, stored_count);
    if (tensor.value) by_tie_.emplace(tensor.tie(), stored_count);
    ++stored_count;
    for (size_t dot = 0; (dot = tensor.name.find('.', dot + 1)) != std::string::npos;)
      modules.insert(tensor.name.substr(0, dot));
  }
  if (names && (says_tied(true) || !says_tied(false))) add_config_ties();
}

// A folder stores one name of a tie, and an older config leaves out the key if it has its default.
void LoadedModel::add_config_ties() {
  std::map<std::string, std::vector<std::string>> groups;
  for (const auto& [tied, shared] : names->ties().items()) groups[text_of(shared)].push_back(tied);
  for (auto& [shared, members] : groups) {
    // A model that was saved without its head lacks the first part of each name.
    const std::string shorter = shared.substr(shared.find('.') + 1);
    members.insert(members.begin(), !find(shared) && find(shorter) ? shorter : shared);
    std::set<uint64_t> storages;
    Item twin;
    for (const std::string& name : members) {
      if (const auto index = find(name)) storages.insert((twin = items[*index]).tensor.tie());
    }
    if (storages.empty() || (storages.size() > 1 && !says_tied(true))) continue;
    std::vector<size_t>& group = config_ties.emplace_back();
    for (const std::string& name : members) {
      twin.tensor.name = name;
      group.push_back(find(name) ? by_name_.at(name) : add(twin));
    }
  }
}

std::optional<size_t> LoadedModel::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<size_t> LoadedModel::tensors_of(const std::string& module) const {
  std::vector<size_t> own;
  for (auto each = by_name_.lower_bound(module + '.');
       each != by_name_.end() && each->first.starts_with(module + '.'); ++each) {
    if (each->first.rfind('.') == module.size()) own.push_back(each->second);
  }
  return own;
}

size_t LoadedModel::add(const Item& item) {
  const std::string& name = items.emplace_back(item).tensor.name;
  modules.emplace(name.substr(0, name.rfind('.')));
  return by_name_[name] = items.size() - 1;
}

std::vector<size_t> LoadedModel::tied_with(size_t index) const {
  for (const std::vector<size_t>& group : config_ties) {
    if (std::ranges::count(group, index) > 0) return group;
  }
  if (index >= stored_count) return {index};
  std::vector<size_t> group;
  for (auto [each, end] = by_tie_.equal_range(items[index].tensor.tie()); each != end; ++each)
    group.push_back(each->second);
  return group;
}

std::optional<bool> LoadedModel::has_inputs_first(const std::string& name, bool is_stacked) const {
  if (!names || config.contains("auto_map")) return std::nullopt;
  return regraft::has_inputs_first(config, name, is_stacked);
}

bool LoadedModel::says_tied(bool value) const {
  return std::ranges::any_of(places_of_key(config, kTieConfigKey), [&](const std::string& place) {
    return config.at(Json::json_pointer("/" + place)) == value;
  });
}

}  // namespace regraft
