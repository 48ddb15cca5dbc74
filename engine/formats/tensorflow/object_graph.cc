#include "engine/formats/tensorflow/object_graph.h"

#include <map>
#include <set>
#include <vector>

#include "engine/core/text.h"
#include "engine/formats/tensorflow/protobuf.h"

namespace regraft {
namespace {

constexpr std::string_view kAttributesPart = "/.ATTRIBUTES/";
constexpr std::string_view kSlotPart = "/.OPTIMIZER_SLOT/";

// Within one part of a key, "." is escaped as ".." and "/" as ".S".
std::string unescape_part(std::string_view part) {
  std::string name;
  for (size_t i = 0; i < part.size(); ++i) {
    const bool escaped =
        part[i] == '.' && i + 1 < part.size() && (part[i + 1] == '.' || part[i + 1] == 'S');
    name += escaped && part[++i] == 'S' ? '/' : part[i];
  }
  return name;
}

struct OldGraph {
  std::vector<std::vector<std::pair<std::string, uint64_t>>> children;
  std::set<std::string> attribute_names;
  std::map<std::string, std::string, std::less<>> full_names;  // Indexed by checkpoint key.
};

OldGraph parse_old_graph(std::string_view graph, const Location& path) {
  OldGraph old;
  for_each_field(graph, path, [&](const ProtoField& node) {
    if (node.number != 1) return;
    auto& children = old.children.emplace_back();
    for_each_field(node.bytes, path, [&](const ProtoField& member) {
      if (member.number != 1 && member.number != 2) return;
      ProtoField fields[4];
      for_each_field(member.bytes, path, [&](const ProtoField& field) {
        if (field.number < std::size(fields)) fields[field.number] = field;
      });
      if (member.number == 1) {
        children.emplace_back(fields[2].bytes, fields[1].integer);
      } else {
        old.attribute_names.emplace(fields[1].bytes);
        old.full_names.emplace(fields[3].bytes, fields[2].bytes);
      }
    });
  });
  return old;
}

class GraphBuilder {
 public:
  explicit GraphBuilder(OldGraph old) : old_(std::move(old)) {}

  // Returns false if the key does not belong to an object.
  bool add_key(std::string_view key) {
    const size_t end = key.find(kAttributesPart);
    if (end == std::string_view::npos) return false;
    const size_t node = object_at(key.substr(0, end));
    std::string name = unescape_part(key.substr(end + kAttributesPart.size()));
    // One attribute may be stored as several tensors, such as "table-keys" and "table-values".
    const size_t dash = name.rfind('-');
    if (dash != std::string::npos && !old_.attribute_names.contains(name) &&
        old_.attribute_names.contains(name.substr(0, dash))) {
      key.remove_suffix(name.size() - dash);
      name.resize(dash);
    }
    if (!attribute_keys_.emplace(key).second) return true;
    const auto full_name = old_.full_names.find(key);
    nodes_[node].other_fields += proto_bytes(
        2, proto_bytes(1, name) +
               proto_bytes(2, full_name == old_.full_names.end() ? "" : full_name->second) +
               proto_bytes(3, key));
    return true;
  }

  // Restores the old graph's extra edges. They come last, so TensorFlow prefers the keys' paths.
  void add_extra_edges() {
    if (old_.children.empty()) return;
    // A key gives the first path to its object in breadth-first order, so walk in the same order.
    std::vector<std::optional<size_t>> new_ids(old_.children.size());
    std::vector<bool> seen(old_.children.size());
    std::vector<size_t> queue{0};
    new_ids[0] = 0;
    seen[0] = true;
    for (size_t i = 0; i < queue.size(); ++i) {
      const size_t parent = queue[i];
      for (const auto& [name, child] : old_.children[parent]) {
        if (child >= seen.size() || seen[child]) continue;
        seen[child] = true;
        queue.push_back(child);
        if (!new_ids[parent]) continue;
        const auto found = nodes_[*new_ids[parent]].children.find(name);
        if (found != nodes_[*new_ids[parent]].children.end()) new_ids[child] = found->second;
      }
    }
    for (const size_t parent : queue) {
      for (const auto& [name, child] : old_.children[parent]) {
        if (new_ids[parent] && child < new_ids.size() && new_ids[child])
          link(*new_ids[parent], name, *new_ids[child]);
      }
    }
  }

  std::string message() const {
    std::string graph;
    for (const Node& node : nodes_) graph += proto_bytes(1, node.child_fields + node.other_fields);
    return graph;
  }

 private:
  struct Node {
    std::map<std::string, size_t> children;
    std::string child_fields;
    std::string other_fields;
  };

  // Adds the edge unless `parent` already has a child of that name. Returns the child that it has.
  size_t link(size_t parent, const std::string& name, size_t child) {
    const auto [found, is_new] = nodes_[parent].children.emplace(name, child);
    if (is_new)
      nodes_[parent].child_fields += proto_bytes(1, proto_integer(1, child) + proto_bytes(2, name));
    return found->second;
  }

  size_t node_at(std::string_view path) {
    size_t node = 0;
    if (path.empty()) return node;
    for (const std::string& part : split(path, '/')) {
      node = link(node, unescape_part(part), nodes_.size());
      if (node == nodes_.size()) nodes_.emplace_back();
    }
    return node;
  }

  // A slot's path is VARIABLE/.OPTIMIZER_SLOT/OPTIMIZER/NAME, and its node has no parent.
  size_t object_at(std::string_view path) {
    const size_t marker = path.find(kSlotPart);
    if (marker == std::string_view::npos) return node_at(path);
    const auto [slot, is_new] = slots_.try_emplace(std::string(path));
    if (!is_new) return slot->second;
    const std::string_view rest = path.substr(marker + kSlotPart.size());
    const size_t slash = rest.rfind('/');
    const size_t variable = node_at(path.substr(0, marker));
    const size_t optimizer = node_at(slash == std::string_view::npos ? "" : rest.substr(0, slash));
    slot->second = nodes_.size();
    nodes_.emplace_back();
    nodes_[optimizer].other_fields += proto_bytes(
        3, proto_integer(1, variable) + proto_bytes(2, unescape_part(rest.substr(slash + 1))) +
               proto_integer(3, slot->second));
    return slot->second;
  }

  OldGraph old_;
  std::vector<Node> nodes_{1};
  std::map<std::string, size_t> slots_;
  std::set<std::string> attribute_keys_;
};

}  // namespace

std::string hash_of_names(std::span<const std::string> sorted_names) {
  std::string all;
  for (const std::string& name : sorted_names) all += proto_bytes(1, name);
  return hash_text(all);
}

std::optional<std::string> make_object_graph(std::span<const std::string> names,
                                             std::string_view old_graph, const Location& path) {
  GraphBuilder builder(parse_old_graph(old_graph, path));
  bool any_object = false;
  for (const std::string& name : names) any_object |= builder.add_key(name);
  if (!any_object) return std::nullopt;
  builder.add_extra_edges();
  return builder.message();
}

}  // namespace regraft
