#include "engine/formats/torch/torchscript.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "engine/checkpoint/weights.h"
#include "engine/core/errors.h"
#include "engine/core/limits.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"

namespace regraft {
namespace {

using Names = std::set<std::string, std::less<>>;

// Only a class's source code says which of its tensors belong in the state dict.
struct ScriptClass {
  Names parameters;
  std::optional<Names> buffers;  // Unset before PyTorch 1.6, when all other tensors were buffers.
};

// The strings of a line such as `__buffers__ = ["a", "b", ]`.
Names quoted_names(std::string_view line) {
  Names names;
  const std::vector<std::string> parts = split(line, '"');
  for (size_t i = 1; i < parts.size(); i += 2) names.insert(parts[i]);
  return names;
}

// The archive's module classes, by their full names: __torch__.a.b.C is in code/__torch__/a/b.py.
std::map<std::string, ScriptClass> module_classes(const ZipReader& zip, const std::string& prefix) {
  const std::string folder = prefix + "code/";
  std::map<std::string, ScriptClass> classes;
  int64_t bytes_left = kMaxTextBytes;
  for (const ZipMember& member : zip.members()) {
    if (!member.name.starts_with(folder) || !member.name.ends_with(".py")) continue;
    bytes_left -= member.size_bytes;
    if (bytes_left < 0) fail_past_limit(zip.path(), kMaxTextBytes, "bytes of TorchScript code");
    std::string module = member.name.substr(folder.size(), member.name.size() - folder.size() - 2);
    std::ranges::replace(module, '/', '.');
    ScriptClass* current = nullptr;
    std::istringstream code(zip.read(member));
    for (std::string line; std::getline(code, line);) {
      if (line.starts_with("class ")) {
        const size_t end = line.find("(Module)");
        current = end == std::string::npos ? nullptr : &classes[module + line.substr(6, end - 6)];
      } else if (current && line.starts_with("  __parameters__ = ")) {
        current->parameters = quoted_names(line);
      } else if (current && line.starts_with("  __buffers__ = ")) {
        current->buffers = quoted_names(line);
      }
    }
  }
  return classes;
}

}  // namespace

void extract_script_state_dict(const ZipReader& zip, const std::string& prefix,
                               Checkpoint& checkpoint) {
  const std::map<std::string, ScriptClass> classes = module_classes(zip, prefix);
  Tree& tree = checkpoint.tree;
  const std::string path = zip.path().string();

  // Give each scripted module the attributes of an nn.Module, so that state_dict_of can walk it.
  std::set<ValueId> regrouped;
  for (ValueId id = 0, end = static_cast<ValueId>(tree.size()); id < end; ++id) {
    auto* object = value_if<value::Object>(&tree[id]);
    const std::string name = object ? tree.class_name(id) : "";
    if (name.starts_with("__torch__.torch.classes.quantized.")) {
      throw BadInput(path + " is a quantized TorchScript model, which cannot be read",
                     "save the weights of the model from before it was quantized");
    }
    const auto found = classes.find(name);
    if (!object || found == classes.end()) continue;
    const Items* attributes = object->state ? tree.items(*object->state) : nullptr;
    if (!attributes || !regrouped.insert(*object->state).second) {
      throw BadInput(fmt::format("{}: only its own code can restore the state of {}", path, name),
                     "load it with torch.jit.load, and save its state dict");
    }
    const ScriptClass& type = found->second;
    std::map<std::string, Items> tables{{"_parameters", {}}, {"_buffers", {}}, {"_modules", {}}};
    for (const auto& item : *attributes) {
      const std::string_view key = tree.text(item.first).value_or("");
      const bool is_tensor = tree.get<value::Tensor>(item.second) != nullptr;
      const bool is_buffer = type.buffers ? type.buffers->contains(key) : is_tensor;
      tables[type.parameters.contains(key) ? "_parameters"
             : is_buffer                   ? "_buffers"
                                           : "_modules"]
          .push_back(item);
    }
    object->state = tree.add(value::Dict{});
    for (auto& [table, items] : tables) {
      tree.set(*object->state, table, tree.add(value::Dict{std::move(items)}));
    }
  }

  const auto weights = state_dict_of(checkpoint, checkpoint.root);
  if (!weights || weights->empty()) {
    throw BadInput(path + " is a TorchScript archive with no parameters or buffers",
                   "freezing turns them into constants; save the module before torch.jit.freeze");
  }
  Items items;
  for (const Weight& weight : *weights) {
    if (weight.tensor) checkpoint.tensors[*weight.tensor].buffer = weight.buffer;
    const ValueId value = weight.tensor ? tree.add(value::Tensor{*weight.tensor}) : weight.value;
    items.emplace_back(tree.add(weight.name), value);
  }
  checkpoint.root = tree.add_ordered_dict(std::move(items));
  checkpoint.weights_entry = "/";
}

}  // namespace regraft
