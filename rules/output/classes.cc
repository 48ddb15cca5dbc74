#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_set>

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

  // Returns false if its objects are to become None.
  bool rename(value::Global& global) {
    const std::string old = global.module + "." + global.name;
    std::string prefix = old;
    while (!prefix.empty() && !table_.contains(prefix)) prefix = module_of(prefix);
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
  Json table_;
  std::set<std::string> used_;
  std::map<std::string, std::optional<std::string>> outcomes_;
};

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

void rename_classes(Report& report, OutputBuilder& builder, const Args& keys) {
  if (!keys.has("classes")) return;
  Tree& tree = builder.tree();
  ClassRenamer renamer(keys.value("classes"));
  const std::vector<ValueId> nodes = builder.written_nodes();
  std::unordered_set<ValueId> gone;
  for (const ValueId node : nodes) {
    auto* global = std::get_if<value::Global>(&tree[node]);
    if (global && !renamer.rename(*global)) gone.insert(node);
  }
  std::erase_if(builder.output.described_classes,
                [&](value::Global& global) { return !renamer.rename(global); });
  std::vector<ValueId> emptied = nodes;
  std::erase_if(emptied, [&](ValueId node) { return !gone.contains(class_of(tree, node)); });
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
  renamer.account_in(report);
}

}  // namespace regraft
