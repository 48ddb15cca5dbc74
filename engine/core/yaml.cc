#include "engine/core/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <deque>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "engine/core/limits.h"
#include "engine/core/yaml_scan.h"

namespace regraft {
namespace {

// A node as written. Aliases share one, so what they would cost is known before it is paid.
struct WrittenNode {
  Yaml::Kind kind = Yaml::Kind::null;
  bool quoted = false;
  int height = 0;  // 0 until the node is complete.
  int64_t weight = 1;
  size_t offset = 0;
  size_t length = 0;
  std::string text{};
  std::vector<const WrittenNode*> children{};  // Of a map: keys and values in turn.
};

class NodeRecorder final : public YAML::EventHandler {
 public:
  explicit NodeRecorder(const YamlFile& file) : file_(file), text_(file.text()) {}

  const WrittenNode* root() const { return nodes_.empty() ? nullptr : &nodes_.front(); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (nodes_.empty()) return;
    const auto offset = static_cast<size_t>(mark.pos);
    if (text_.substr(offset, 3) != "---") {
      file_.fail(file_.span(offset, 1), "this lies outside the document",
                 "indent it as far as the first key, and check for a stray bracket");
    }
    if (after_properties(offset + 3) < text_.size()) {
      file_.fail(file_.span(offset, 3), "a second YAML document starts here",
                 "the file holds one document: remove this line, or split the file");
    }
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    WrittenNode& node = start(mark, anchor, Yaml::Kind::null);
    const std::string_view word = text_.substr(node.offset, text_[node.offset] == '~' ? 1 : 4);
    const bool is_value = !open_.empty() && open_.back()->kind == Yaml::Kind::map &&
                          open_.back()->children.size() % 2 == 1;
    if (word == "~" || word == "null" || word == "Null" || word == "NULL") {
      node.text = word;
      node.length = word.size();
    } else if (is_value) {
      // A value that was left out has the mark of whatever follows it.
      node.offset = open_.back()->children.back()->offset;
      node.length = open_.back()->children.back()->length;
    }
    finish(node);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    WrittenNode& node = start(mark, anchor, Yaml::Kind::scalar);
    const bool has_quotes = text_[node.offset] == '"' || text_[node.offset] == '\'';
    node.quoted = tag == "!" || tag == "tag:yaml.org,2002:str";
    node.text = value;
    node.length = has_quotes ? end_of_quoted(text_, node.offset) - node.offset : value.size();
    node.weight += static_cast<int64_t>(value.size() / sizeof(Yaml));
    finish(node);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const WrittenNode& node = *anchors_.at(anchor);
    if (node.height == 0) {
      file_.fail(file_.span(mark.pos, 1), "this alias stands inside its own anchor");
    }
    aliased_ += node.weight;
    if (aliased_ > kMaxListItems) {
      file_.fail(file_.span(mark.pos, 1),
                 fmt::format("aliases expand to over {} values", kMaxListItems));
    }
    check_depth(mark.pos, node.height);
    attach(node);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back(&start(mark, anchor, Yaml::Kind::list));
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back(&start(mark, anchor, Yaml::Kind::map));
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  // A node's mark is that of its anchor or tag.
  size_t after_properties(size_t offset) const {
    while (true) {
      offset = text_.find_first_not_of(" \t\n", offset);
      if (offset >= text_.size()) return text_.size();
      const char c = text_[offset];
      if (c != '&' && c != '!' && c != '#') return offset;
      offset = text_.find_first_of(c == '#' ? "\n" : " \t\n", offset);
    }
  }

  void check_depth(size_t offset, int height) const {
    if (open_.size() + height <= kMaxNesting) return;
    file_.fail(file_.span(offset, 1),
               fmt::format("this is nested over {} levels deep", kMaxNesting));
  }

  WrittenNode& start(const YAML::Mark& mark, YAML::anchor_t anchor, Yaml::Kind kind) {
    const size_t offset = std::min(after_properties(std::max(mark.pos, 0)), text_.size() - 1);
    check_depth(offset, 1);
    WrittenNode& node = nodes_.emplace_back(WrittenNode{.kind = kind, .offset = offset});
    if (anchor != YAML::NullAnchor) anchors_[anchor] = &node;
    return node;
  }

  void close() {
    WrittenNode& node = *open_.back();
    open_.pop_back();
    const bool starts_with_key = !node.children.empty() && node.children[0]->offset == node.offset;
    node.length = starts_with_key ? node.children[0]->length : 1;
    finish(node);
  }

  void finish(WrittenNode& node) {
    for (const WrittenNode* child : node.children) {
      node.height = std::max(node.height, child->height);
      node.weight += child->weight;
    }
    ++node.height;
    attach(node);
  }

  void attach(const WrittenNode& node) {
    if (!open_.empty()) open_.back()->children.push_back(&node);
  }

  const YamlFile& file_;
  std::string_view text_;
  std::deque<WrittenNode> nodes_;
  std::vector<WrittenNode*> open_;
  std::unordered_map<YAML::anchor_t, const WrittenNode*> anchors_;
  int64_t aliased_ = 0;
};

Yaml expand_node(const YamlFile& file, const WrittenNode& node);

bool is_merge_key(const WrittenNode& key) { return key.text == "<<" && !key.quoted; }

// Adds the keys that `map` does not set itself. Of several merged maps, the first wins.
void merge_into(const YamlFile& file, Yaml& map, const WrittenNode& merged,
                std::unordered_set<std::string>& taken) {
  if (merged.kind == Yaml::Kind::list) {
    for (const WrittenNode* item : merged.children) merge_into(file, map, *item, taken);
    return;
  }
  Yaml other = expand_node(file, merged);
  if (other.kind != Yaml::Kind::map) {
    file.fail(other.span, "<< takes a map or a list of maps", "give it an alias: <<: *name");
  }
  for (size_t i = 0; i < other.keys.size(); ++i) {
    if (!taken.insert(other.keys[i].text).second) continue;
    map.keys.push_back(std::move(other.keys[i]));
    map.items.push_back(std::move(other.items[i]));
  }
}

void check_keys(const YamlFile& file, const WrittenNode& map) {
  std::unordered_map<std::string_view, size_t> offsets;
  for (size_t i = 0; i < map.children.size(); i += 2) {
    const WrittenNode& key = *map.children[i];
    if (key.kind == Yaml::Kind::list || key.kind == Yaml::Kind::map) {
      file.fail(file.span(key.offset, key.length), "a key cannot be a list or a map",
                "if it is text, put it in single quotes");
    }
    if (const auto [first, is_new] = offsets.emplace(key.text, key.offset); !is_new) {
      file.fail(file.span(key.offset, key.length), fmt::format("the key {} is repeated", key.text),
                fmt::format("it is first given on line {}; keep one, or start a new item with -",
                            file.span(first->second, 0).line));
    }
  }
}

void expand_map(const YamlFile& file, const WrittenNode& node, Yaml& map) {
  check_keys(file, node);
  map.keys.reserve(node.children.size() / 2);
  map.items.reserve(node.children.size() / 2);
  for (size_t i = 0; i + 1 < node.children.size(); i += 2) {
    if (is_merge_key(*node.children[i])) {
      std::unordered_set<std::string> taken;
      for (size_t k = 0; k < node.children.size(); k += 2) taken.insert(node.children[k]->text);
      merge_into(file, map, *node.children[i + 1], taken);
    } else {
      map.keys.push_back(expand_node(file, *node.children[i]));
      map.items.push_back(expand_node(file, *node.children[i + 1]));
    }
  }
}

Yaml expand_node(const YamlFile& file, const WrittenNode& node) {
  Yaml yaml{.kind = node.kind,
            .text = node.text,
            .quoted = node.quoted,
            .span = file.span(node.offset, node.length)};
  if (node.kind == Yaml::Kind::map) {
    expand_map(file, node, yaml);
  } else {
    yaml.items.reserve(node.children.size());
    for (const WrittenNode* item : node.children) yaml.items.push_back(expand_node(file, *item));
  }
  return yaml;
}

std::string syntax_help(const std::string& message) {
  if (message == YAML::ErrorMsg::MAP_VALUE) {
    return "line the key up with its neighbours; a value that holds \": \" needs single quotes";
  }
  if (message == YAML::ErrorMsg::END_OF_MAP || message == YAML::ErrorMsg::END_OF_SEQ) {
    return "check this line's indentation against the lines above";
  }
  return "check for a missing comma or bracket, and put text in single quotes";
}

}  // namespace

const Yaml* Yaml::find(std::string_view key) const {
  const auto found = std::ranges::find(keys, key, &Yaml::text);
  return found == keys.end() ? nullptr : &items[found - keys.begin()];
}

Yaml parse_yaml(const std::shared_ptr<const TextFile>& file, Code code) {
  const YamlFile yaml(file, code);
  NodeRecorder recorder(yaml);
  try {
    std::istringstream stream(scan_yaml(yaml));
    YAML::Parser parser(stream);
    // The second call finds what is left over.
    if (parser.HandleNextDocument(recorder)) parser.HandleNextDocument(recorder);
  } catch (const YAML::Exception& error) {
    yaml.fail(yaml.span(std::max(error.mark.pos, 0), 1), "this is not valid YAML: " + error.msg,
              syntax_help(error.msg));
  }
  if (recorder.root() == nullptr) return {.span = {.file = file}};
  return expand_node(yaml, *recorder.root());
}

}  // namespace regraft
