#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "engine/checkpoint/objects.h"
#include "engine/core/text.h"
#include "rules/output/output.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

// Renames classes by the longest dotted prefix that the table has.
class ClassRenamer {
 public:
  explicit ClassRenamer(Json table) : table_(std::move(table)) {
    for (const auto& item : table_.items()) {
      if (item.value().is_null() ||
          (item.value().is_string() &&
           std::ranges::all_of(split(text_of(item.value()), '.'), is_identifier)))
        continue;
      reject(fmt::format("{} cannot become {}", item.key(), quote(item.value())),
             "give a dotted name such as models.net, or null");
    }
  }

  bool covers(const std::string& name) const { return !prefix_of(name).empty(); }
  bool names(const std::string& name) const { return table_.contains(name); }

  // Returns false if its objects are to become None.
  bool rename(value::Global& global) {
    const std::string old = global.module + "." + global.name;
    const std::string prefix = prefix_of(old);
    if (prefix.empty()) return true;
    used_.insert(prefix);
    std::optional<std::string>& outcome = outcomes_[old];
    if (table_[prefix].is_null()) return false;
    const std::string fresh = text_of(table_[prefix]);
    // Where the prefix is a class, the last part of the new one is a class too.
    const size_t module_size = prefix.size() > global.module.size()
                                   ? module_of(fresh).size()
                                   : fresh.size() + global.module.size() - prefix.size();
    if (module_size == 0)
      reject(fmt::format("{} is a class, so its new name needs a module", prefix),
             "write it in full, as in models." + fresh);
    outcome = fresh + old.substr(prefix.size());
    global = {outcome->substr(0, module_size), outcome->substr(module_size + 1)};
    return true;
  }

  void account_in(Report& report) const {
    for (const auto& [old, fresh] : outcomes_) {
      report.entries.push_back({"class", old,
                                fresh ? EntryRow::Change::moved : EntryRow::Change::dropped,
                                fresh.value_or("its objects become None")});
    }
    for (const auto& item : table_.items()) {
      if (!used_.contains(item.key()))
        report.notes.push_back("the source has no class in " + item.key());
    }
  }

 private:
  std::string prefix_of(std::string name) const {
    while (!name.empty() && !table_.contains(name)) name = std::string(module_of(name));
    return name;
  }

  Json table_;
  std::set<std::string> used_;
  std::map<std::string, std::optional<std::string>> outcomes_;
};

// Protocol 2 spells a class inside a class as getattr(Outer, "Inner").
std::optional<value::Global> nested_class(const Tree& tree, ValueId node) {
  const auto* call = tree.get<value::Object>(node);
  const std::vector<ValueId>* arguments = call && tree.class_name(node).ends_with(".getattr")
                                              ? tree.elements(call->arguments)
                                              : nullptr;
  const auto* outer =
      arguments && arguments->size() == 2 ? tree.get<value::Global>(arguments->front()) : nullptr;
  if (!outer || !tree.text(arguments->back())) return std::nullopt;
  return value::Global{outer->module,
                       fmt::format("{}.{}", outer->name, *tree.text(arguments->back()))};
}

// Trainer pickles its arguments into a file of their own.
void take_in_side_files(CheckpointLoader& loader, OutputBuilder& builder,
                        const ClassRenamer& renamer) {
  for (const SideFile& file : std::vector(builder.output.side_files)) {
    if (!file.path || !loader.may_hold_tensors(file.name)) continue;
    Diagnostics no_checkpoint;
    attempt<BadInput>(no_checkpoint, [&] {
      const OpenedCheckpoint opened = loader.open(*file.path);
      const ValueId root = opened.checkpoint->root;
      if (std::ranges::none_of(foreign_classes(opened.checkpoint->tree, root),
                               [&](const std::string& name) { return renamer.covers(name); }))
        return;
      builder.rewrite_file(file.name, {builder.graft(opened, root, file.name), opened.checkpoint});
    });
  }
}

// Old protocols, and subclasses of Python's own types, name the class as an argument.
ValueId class_of(const Tree& tree, ValueId node) {
  const auto* object = tree.get<value::Object>(node);
  if (!object) return node;
  const std::string maker = tree.class_name(node);
  const std::vector<ValueId>* arguments = tree.elements(object->arguments);
  const bool is_argument = maker.ends_with("._reconstructor") || maker.ends_with(".__newobj__");
  return is_argument && arguments && !arguments->empty() ? arguments->front() : object->callable;
}

}  // namespace

void rename_classes(Compilation& compilation, OutputBuilder& builder, const Args& keys) {
  if (!keys.has("classes")) return;
  Tree& tree = builder.tree();
  ClassRenamer renamer(keys.value("classes"));
  take_in_side_files(compilation.loader, builder, renamer);
  for (const ValueId node : builder.written_nodes()) {
    const std::optional<value::Global> nested = nested_class(tree, node);
    if (nested && renamer.names(nested->module + "." + nested->name)) tree[node] = *nested;
  }
  const std::vector<ValueId> nodes = builder.written_nodes();
  std::unordered_set<ValueId> gone;
  for (const ValueId node : nodes) {
    auto* global = value_if<value::Global>(&tree[node]);
    if (global && !renamer.rename(*global)) gone.insert(node);
  }
  std::erase_if(builder.output.described_classes,
                [&](value::Global& global) { return !renamer.rename(global); });
  for (const ValueId node : nodes) {
    if (nested_class(tree, node) &&
        gone.contains(tree.elements(tree.get<value::Object>(node)->arguments)->front()))
      gone.insert(node);
  }
  std::vector<ValueId> emptied = nodes;
  std::erase_if(emptied, [&](ValueId node) {
    return !gone.contains(node) && !gone.contains(class_of(tree, node));
  });
  for (const ValueId node : emptied) tree[node] = value::None{};
  for (const ValueId node : nodes) {
    // A tensor of a class that is gone stays, as a plain one.
    auto* tensor = std::get_if<value::Tensor>(&tree[node]);
    if (tensor && tensor->type && gone.contains(*tensor->type)) tensor->type.reset();
  }
  const std::optional<ValueId> weights =
      find_entry(builder.output, builder.output.weights_entry.value());
  if (!weights || tree.get<value::None>(*weights))
    reject("the weights lie in an object that would become None",
           "move them out with `output.weights`");
  renamer.account_in(compilation.report);
}

}  // namespace regraft
