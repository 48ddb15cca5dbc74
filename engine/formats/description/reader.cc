#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "engine/checkpoint/plain_data.h"
#include "engine/conventions/pytorch.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/description/description.h"
#include "engine/formats/description/document.h"
#include "engine/formats/description/tensor_table.h"
#include "engine/formats/gguf/gguf.h"
#include "engine/formats/huggingface/huggingface.h"
#include "engine/formats/probe.h"
#include "engine/formats/reading.h"

namespace regraft {
namespace {

constexpr std::string_view kDescriptionKeys[] = {
    "version",      "description", "format",       "ordered",         "weights", "weights-file",
    "stamp",        "metadata",    "files",        "left-out",        "config",  "config-file",
    "entries",      "tensors",     "$schema",      "module-versions", "traits",  "classes",
    "config-types", "configs",     "weights-files"};

// Makes a tree that holds what `entries` tells of the real one.
class EntriesReader {
 public:
  EntriesReader(Checkpoint& checkpoint, const Yaml& weights_table)
      : tree_(checkpoint.tree),
        tables_(checkpoint),
        weights_table_(weights_table),
        weights_(tables_.read_table(weights_table)) {}

  ValueId weights() const { return weights_; }

  void set_module_versions(const Yaml& versions) {
    Items metadata;
    for (size_t i = 0; i < expect_kind(versions, Yaml::Kind::map, "`module-versions`").keys.size();
         ++i) {
      const Json version = to_json(versions.items[i]);
      if (!version.is_number_integer())
        fail_at(versions.items[i], "a module's version is a whole number");
      metadata.emplace_back(tree_.add(versions.keys[i].text),
                            add_plain_data(tree_, {{"version", version}}));
    }
    weights_ = with_module_metadata(tree_, weights_, std::move(metadata));
  }

  ValueId read(const Yaml& node) {
    if (node.kind == Yaml::Kind::list) {
      value::Sequence list;
      for (const Yaml& item : node.items) list.items.push_back(read(item));
      return tree_.add(std::move(list));
    }
    if (node.kind != Yaml::Kind::map) return add_plain_data(tree_, to_json(node));
    if (const Yaml* row = node.find(description::kTensor)) return tables_.read_tensor(*row);
    if (const Yaml* table = node.find(description::kTensors)) {
      if (table->text == description::kTheWeights) return weights_;
      return tables_.read_table(table->text == description::kLikeTheWeights ? weights_table_
                                                                            : *table);
    }
    if (node.find(description::kOmitted)) return add_object("builtins.object", std::nullopt);

    value::Dict dict;
    for (size_t i = 0; i < node.keys.size(); ++i) {
      if (node.keys[i].text == description::kObject) continue;
      const ValueId key = read_key(node.keys[i]);
      dict.items.emplace_back(key, read(node.items[i]));
    }
    const ValueId map = tree_.add(std::move(dict));
    const Yaml* type = node.find(description::kObject);
    return type ? add_object(expect_text(*type, description::kObject), map) : map;
  }

 private:
  ValueId read_key(const Yaml& key) {
    const std::string& text = key.text;
    if (const auto integer = description::integer_key(text)) return tree_.add(*integer);
    if (text.starts_with(description::kKeyEscape)) return tree_.add(text.substr(2));
    if (text.starts_with('$')) {
      fail_at(key, fmt::format("there is no marker {}", text),
              "expected $tensor, $tensors, $object or $omitted; write $$ before a plain key");
    }
    return tree_.add(text);
  }

  ValueId add_object(const std::string& name, std::optional<ValueId> attributes) {
    const size_t dot = name.rfind('.');
    const std::string module = dot == std::string::npos ? "" : name.substr(0, dot);
    return tree_.add(
        value::Object{.kind = value::Object::Kind::newobj,
                      .callable = tree_.add(value::Global{module, name.substr(dot + 1)}),
                      .arguments = tree_.add_tuple({}),
                      .state = attributes});
  }

  Tree& tree_;
  TensorTableReader tables_;
  const Yaml& weights_table_;
  ValueId weights_;
};

// Puts the weights under `weights`, unless `entries` has them there already.
void place_weights(Checkpoint& checkpoint, const Yaml& path, ValueId weights) {
  Tree& tree = checkpoint.tree;
  if (find_entry(checkpoint, path.text) == weights) return;
  const std::vector<std::string> keys = split(path.text, '/');
  if (keys.empty() || std::ssize(keys) > kMaxNesting) fail_at(path, "`weights` names no entry");
  ValueId node = checkpoint.root;
  for (size_t i = 0; i < keys.size(); ++i) {
    const bool is_last = i + 1 == keys.size();
    const std::optional<ValueId> present = tree.find(node, keys[i]);
    if (!tree.items(node) || node == weights || (is_last && present)) {
      fail_at(path, fmt::format("`entries` holds something else at {}", path.text),
              "write {$tensors: weights} there, or leave it out");
    }
    const ValueId next = is_last ? weights : present ? *present : tree.add(value::Dict{});
    tree.set(node, keys[i], next);
    node = next;
  }
}

void read_tree(const Yaml& document, Checkpoint& checkpoint) {
  EntriesReader reader(checkpoint, *document.find("tensors"));
  if (const Yaml* versions = document.find("module-versions"))
    reader.set_module_versions(*versions);
  const Yaml* entries = document.find("entries");
  const Yaml* path = document.find("weights");
  if (path ? expect_text(*path, "`weights`") == "/" : !entries) {
    if (entries) fail_at(*path, "weights at the top level leave no room for `entries`");
    checkpoint.root = reader.weights();
    checkpoint.weights_entry = "/";
  } else {
    checkpoint.root = entries ? reader.read(*entries) : checkpoint.tree.add(value::Dict{});
    const Yaml place = path ? *path : Yaml{.text = "state_dict", .span = entries->span};
    place_weights(checkpoint, place, reader.weights());
    checkpoint.weights_entry = place.text;
  }
  checkpoint.weights_stand_alone = path == nullptr;
}

std::vector<std::string> texts_under(const Yaml& document, std::string_view key) {
  std::vector<std::string> texts;
  if (const Yaml* list = document.find(key)) {
    for (const Yaml& item : expect_kind(*list, Yaml::Kind::list, fmt::format("`{}`", key)).items) {
      texts.push_back(expect_text(item, fmt::format("an item of `{}`", key)));
    }
  }
  return texts;
}

void put_described_config(Checkpoint& checkpoint, const std::string& name, const Json& content) {
  std::vector<SideFile>& files = checkpoint.side_files;
  if (!checkpoint.side_file(name)) files.push_back({name});
  const bool is_json =
      lower_case(name).ends_with(".json") || !content.is_object() || content.empty();
  std::ranges::find(files, name, &SideFile::name)->content =
      is_json ? dump_json(content, 2) + "\n" : print_document(content, false);
}

void read_components(const Yaml& document, Checkpoint& checkpoint) {
  if (const Yaml* configs = document.find("configs")) {
    for (size_t i = 0; i < expect_kind(*configs, Yaml::Kind::map, "`configs`").keys.size(); ++i)
      put_described_config(checkpoint, configs->keys[i].text, to_json(configs->items[i]));
  }
  if (const Yaml* files = document.find("weights-files")) {
    for (size_t i = 0; i < expect_kind(*files, Yaml::Kind::map, "`weights-files`").keys.size();
         ++i) {
      checkpoint.format_details[files->keys[i].text + "/" + kWeightsFileDetail] =
          expect_text(files->items[i], "an item of `weights-files`");
    }
  }
}

void read_side_files(const Yaml& document, Checkpoint& checkpoint) {
  for (std::string& name : texts_under(document, "files"))
    checkpoint.side_files.push_back({std::move(name)});
  read_components(document, checkpoint);
  if (const Yaml* config = document.find("config")) {
    const Yaml* file = document.find("config-file");
    const std::string name = file ? expect_text(*file, "`config-file`")
                             : checkpoint.format == kGgufFormat ? kGgufMetadataFile
                                                                : kConfigFile;
    put_described_config(checkpoint, name, to_json(*config));
  }
  if (const Yaml* types = document.find("config-types")) {
    for (const Yaml& type : expect_kind(*types, Yaml::Kind::map, "`config-types`").items) {
      if (!to_json(type).is_string()) fail_at(type, "a type is a name, such as u32");
    }
    checkpoint.format_details[kGgufTypesDetail] = dump_json(to_json(*types));
  }
  checkpoint.left_out = texts_under(document, "left-out");
  if (const Yaml* file = document.find("weights-file")) {
    checkpoint.format_details[kWeightsFileDetail] = expect_text(*file, "`weights-file`");
  }
}

void check_is_description(Yaml& document, const std::string& path) {
  if (document.kind != Yaml::Kind::map || !document.find("tensors")) {
    const bool is_recipe = document.kind == Yaml::Kind::map && document.find("rules");
    throw BadInput(
        fmt::format("{} is {}, not a checkpoint or a description", path,
                    is_recipe ? "a recipe" : "text"),
        is_recipe
            ? "the recipe comes first, and then the source"
            : "a description has `version: 1` and `tensors`; if it was a download, fetch it again");
  }
  const Yaml* version = document.find("version");
  if (!version) fail_at(document.keys.front(), "a description needs `version: 1`");
  if (version->text != "1") {
    fail_at(*version, fmt::format("there is no version {} of descriptions", version->text),
            "write `version: 1`, or upgrade Regraft");
  }
  for (Yaml& key : document.keys) std::ranges::replace(key.text, '_', '-');
  expect_keys(document, kDescriptionKeys, "the description");
}

}  // namespace

std::optional<int64_t> description::integer_key(std::string_view key) {
  int64_t number = 0;
  std::from_chars(key.begin(), key.end(), number);
  return std::to_string(number) == key ? std::optional(number) : std::nullopt;
}

bool is_description(const Probe& probe) {
  const std::string_view head = probe.head;
  if (head.empty() || is_refused_kind(probe)) return false;
  const bool has_mark = head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff");
  // Zeros pass, as UTF-16 and UTF-32 have them; but never four in a row.
  const auto is_control = [](char c) {
    return c > 0 && c < ' ' && c != '\t' && c != '\n' && c != '\r';
  };
  const bool is_text = head.size() > 8 && std::ranges::none_of(head, is_control) &&
                       head.find(std::string(4, '\0')) == std::string_view::npos;
  return has_mark || is_text;
}

StoredCheckpoint read_description(const Probe& probe) {
  const std::string path = probe.path.string();
  if (probe.file->size_bytes() > kMaxTextBytes)
    fail_past_limit(probe.path, kMaxTextBytes, "bytes of text");
  std::string bytes = probe.file->read_string(0, probe.file->size_bytes());
  for (const char* mark : {"shape:", "shape\":"}) check_row_count(probe.path, bytes, mark);
  Yaml document = parse_document(
      std::make_shared<const TextFile>(TextFile{path, decode_text(std::move(bytes), path)}));
  check_is_description(document, path);

  StoredCheckpoint stored;
  Checkpoint& checkpoint = stored.checkpoint;
  checkpoint.path = probe.path;
  checkpoint.has_data = false;
  checkpoint.format = "description";
  if (const Yaml* format = document.find("format")) {
    checkpoint.format = expect_text(*format, "`format`");
    const std::vector<std::string> formats = writable_formats();
    if (std::ranges::count(formats, checkpoint.format) == 0) {
      fail_at(*format, "there is no format " + format->text, spelling_help(format->text, formats));
    }
  }
  for (const std::string& trait : texts_under(document, "traits")) {
    if (std::ranges::count(description::kTraits, trait) == 0) {
      fail_at(*document.find("traits"), "there is no trait " + trait,
              "describe the checkpoint again");
    }
    checkpoint.format_details[trait];
  }
  for (const std::string& name : texts_under(document, "classes")) {
    checkpoint.described_classes.push_back(
        {std::string(module_of(name)), name.substr(name.rfind('.') + 1)});
  }
  if (const Yaml* ordered = document.find("ordered")) {
    checkpoint.has_order = expect_flag(*ordered, "`ordered`");
  }
  if (const Yaml* stamp = document.find("stamp")) {
    checkpoint.stamp = parse_stamp(dump_json({{"version", 1}, {"recipes", to_json(*stamp)}}), path);
    checkpoint.stamp.is_at_start = checkpoint.stamp.empty();
  }
  for (const std::string& key : texts_under(document, "metadata")) checkpoint.metadata[key] = "";
  read_side_files(document, checkpoint);
  read_tree(document, checkpoint);
  return stored;
}

}  // namespace regraft
