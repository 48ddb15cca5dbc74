#include <fmt/format.h>

#include "engine/plan/trace.h"
#include "rules/output/output.h"

namespace regraft {
namespace {

// Where the tensors in and below one module of the result come from.
struct ModuleHistory {
  std::optional<std::string_view> old_path{};  // As far above its first tensor's origin.
  bool is_renamed_whole = true;  // Each tensor comes from the same place below `old_path`.
  bool keeps_name = false;
  bool has_new_values = false;
  bool is_batch_norm = false;
  int64_t tensor_count = 0;
  const Tensor* changed = nullptr;
};

using Histories = std::map<std::string_view, ModuleHistory>;

std::string_view below(std::string_view name, std::string_view module) {
  return name.substr(module.empty() ? 0 : module.size() + 1);
}

Histories histories_of(const MigratedWeights& result) {
  Histories modules;
  for (const Tensor& tensor : result.tensors) {
    const SourceTensor* origin = result.origin_of(tensor);
    std::string_view path = tensor.name;
    std::string_view old_path = origin ? origin->name : path;
    if (is_buffer_name(path)) modules[module_of(path)].is_batch_norm = true;
    do {
      ModuleHistory& module = modules[path = module_of(path)];
      old_path = module_of(old_path);
      ++module.tensor_count;
      module.has_new_values |= !origin || without_casts(tensor.value) != origin->value;
      module.keeps_name |= !origin || path.empty() ||
                           (origin->name.starts_with(path) && origin->name[path.size()] == '.');
      if (!tensor.lineage.changes.empty()) module.changed = &tensor;
      if (!origin) continue;
      if (!module.old_path) module.old_path = old_path;
      module.is_renamed_whole &=
          module.old_path == old_path && below(origin->name, old_path) == below(tensor.name, path);
    } while (!path.empty());
  }
  return modules;
}

std::optional<int64_t> version_in(const ModuleVersions& versions,
                                  std::optional<std::string_view> path) {
  const auto found = path ? versions.find(*path) : versions.end();
  return found == versions.end() ? std::nullopt : std::optional(found->second);
}

// A module may both keep its name and take another's tensors whole, as when its child's move up.
// Then the version that matters wins.
std::string_view old_path_of(std::string_view path, const ModuleHistory& module,
                             const ModuleVersions& old) {
  const bool is_other =
      module.is_renamed_whole &&
      (version_in(old, module.old_path).value_or(1) != 1 || version_in(old, path).value_or(1) == 1);
  return module.keeps_name && !is_other && old.contains(path) ? path
                                                              : module.old_path.value_or(path);
}

}  // namespace

ValueId set_module_versions(Tree& tree, ValueId state_dict, const MigratedWeights& result,
                            const std::optional<ModuleVersions>& target_versions,
                            Diagnostics& diagnostics) {
  const std::optional<ValueId> metadata = module_metadata(tree, state_dict);
  if (!metadata && (!target_versions || target_versions->empty())) return state_dict;
  const ModuleVersions old_versions = module_versions(tree, state_dict);
  std::unordered_map<std::string_view, int64_t> old_counts;
  for (const SourceTensor& origin : result.origins) {
    for (std::string_view path = origin.name; origin.node && !path.empty();)
      ++old_counts[path = module_of(path)];
  }
  // A module with no tensors goes where the nearest one around it goes.
  std::multimap<std::string_view, std::pair<std::string_view, ValueId>> tables;
  for (const auto& [key, table] : metadata ? *tree.items(*metadata) : Items()) {
    const std::string_view path = tree.text(key).value_or("");
    std::string_view anchor = path;
    while (!anchor.empty() && !old_counts.contains(anchor)) anchor = module_of(anchor);
    tables.emplace(anchor, std::pair(path == anchor ? "" : below(path, anchor), table));
  }

  std::map<std::string, ValueId> new_tables;
  bool is_needed = metadata.has_value();
  for (const auto& [path, module] : histories_of(result)) {
    const std::string_view old_path = old_path_of(path, module, old_versions);
    for (auto [each, end] = tables.equal_range(old_path); each != end; ++each) {
      const auto& [inner, table] = each->second;
      const std::string name =
          fmt::format("{}{}{}", path, path.empty() || inner.empty() ? "" : ".", inner);
      if (inner.empty() || !new_tables.contains(name)) new_tables[name] = table;
    }
    if (!target_versions) continue;
    const std::optional<int64_t> old = version_in(old_versions, old_path);
    const std::optional<int64_t> wanted = version_in(*target_versions, path);
    const bool is_changed = module.has_new_values || !module.is_renamed_whole ||
                            module.old_path != old_path ||
                            module.tensor_count != old_counts[old_path];
    if (old == wanted || (old && !is_changed)) continue;
    if (old && !module.is_batch_norm && (old != 1 || wanted)) {
      diagnostics.push_back(
          {Severity::warning,
           Code::assumed_version,
           fmt::format("the rules change {}, which has version {}, so it {}",
                       path.empty() ? "the model" : "the module " + std::string(path), *old,
                       wanted ? fmt::format("takes the target's version {}", *wanted)
                              : "keeps that, since the target gives none"),
           module.changed ? module.changed->last_span() : Span(),
           {},
           "its loader upgrades weights by that version; if the rules give what this version "
           "expects, add `allow: [assumed-version]`"});
    }
    if (!wanted) continue;
    const auto known = new_tables.find(std::string(path));
    const ValueId table =
        tree.add(known != new_tables.end() && tree.items(known->second) ? tree[known->second]
                                                                        : value::Dict{});
    tree.set(new_tables[std::string(path)] = table, "version", tree.add(*wanted));
    is_needed |= wanted != 1 && !module.is_batch_norm;
  }
  if (!is_needed) return state_dict;
  Items items;
  for (const auto& [path, table] : new_tables) items.emplace_back(tree.add(path), table);
  return with_module_metadata(tree, state_dict, std::move(items));
}

}  // namespace regraft
