#include "engine/formats/writing.h"

#include <fmt/format.h>

#include "engine/checkpoint/objects.h"
#include "engine/checkpoint/weights.h"
#include "engine/conventions/pytorch.h"
#include "engine/core/errors.h"

namespace regraft {
namespace {

// Lists what lies beside the path from the root down to the weights.
void list_other_entries(const Checkpoint& output, OutputLayout& layout) {
  const Tree& tree = output.tree;
  std::string_view rest = *output.weights_entry;
  std::string prefix;
  for (ValueId node = output.root; rest != "/" && !rest.empty();) {
    std::vector<std::pair<std::string, ValueId>> entries;
    node = contents_of(tree, node);
    if (const Items* items = tree.items(node)) {
      for (const auto& [key, item] : *items) {
        entries.emplace_back(tree.key_text(key).value_or("with an object as its key"), item);
      }
    } else if (const auto* elements = tree.elements(node)) {
      for (const ValueId item : *elements)
        entries.emplace_back(fmt::to_string(entries.size()), item);
    }
    const std::pair<std::string, ValueId>* onward = nullptr;
    for (const auto& entry : entries) {
      const bool leads_on = rest == entry.first || rest.starts_with(entry.first + "/");
      if (leads_on && (!onward || entry.first.size() > onward->first.size())) onward = &entry;
    }
    for (const auto& entry : entries) {
      if (&entry != onward) layout.not_stored.push_back("entry " + prefix + entry.first);
    }
    if (!onward) break;
    node = onward->second;
    prefix += onward->first + "/";
    rest.remove_prefix(std::min(rest.size(), onward->first.size() + 1));
  }
}

}  // namespace

int64_t add_output_bytes(int64_t a, int64_t b) {
  constexpr int64_t kMaxOutputBytes = int64_t{1} << 60;
  if (a + b > kMaxOutputBytes) throw BadInput("the output would be larger than an exbibyte");
  return a + b;
}

OutputLayout layout_beside(const WriteOptions& options) {
  const Location parent = options.path.value_or("").parent_path();
  return {.folder = parent.path().empty() ? parent / "." : parent};
}

OutputLayout layout_inside(const WriteOptions& options) {
  const Location folder = options.path.value_or("output");
  return {.folder = folder.path().has_filename() ? folder : folder.parent_path(),
          .is_folder = true};
}

std::string output_name(const WriteOptions& options) {
  if (!options.path) return "output";
  const std::string name = options.path->filename();
  if (name.empty() || options.path->is_folder()) {
    throw BadInput(
        fmt::format("the output {} is a folder, and this format is not", options.path->string()),
        "name a file inside it, or set output.file or --format");
  }
  return name;
}

FileLayout file_with_content(std::string name, std::string content) {
  FileLayout file{.name = std::move(name), .size_bytes = std::ssize(content)};
  file.framing = [content = std::move(content)](std::span<const uint32_t>) {
    return std::vector<Patch>{{0, content}};
  };
  return file;
}

std::vector<Weight> flat_weights(const Checkpoint& output, OutputLayout& layout) {
  list_other_entries(output, layout);
  return items_as_weights(output, find_entry(output, output.weights_entry.value()).value()).value();
}

void leave_out_metadata(const Checkpoint& output, OutputLayout& layout) {
  for (const auto& [key, text] : output.metadata) {
    if (key != "format") layout.not_stored.push_back("metadata " + key);
  }
}

void leave_out_module_versions(const Checkpoint& output, OutputLayout& layout) {
  const ValueId weights = find_entry(output, output.weights_entry.value()).value();
  for (const auto& [module, version] : versions_that_matter(output.tree, weights)) {
    layout.not_stored.push_back(fmt::format("version {} of {}", version,
                                            module.empty() ? "the model" : "the module " + module));
  }
}

void leave_out_other_values(std::vector<Weight>& weights, OutputLayout& layout) {
  for (const Weight& weight : weights) {
    if (!weight.tensor) layout.not_stored.push_back("value " + weight.name);
  }
  std::erase_if(weights, [](const Weight& weight) { return !weight.tensor; });
}

bool is_carried_unseen(const Checkpoint& output, const Weight& weight, std::string_view format) {
  const auto* stand_in = output.tree.get<value::Global>(weight.value);
  return stand_in && stand_in->module.empty() && stand_in->name == format;
}

void fail_dtype(std::string_view format, std::string_view name, DType dtype) {
  throw BadInput(fmt::format("{} cannot hold {}, which is {}", format, name, dtype_name(dtype)),
                 "cast or drop it, or write another format");
}

std::vector<size_t> shard_ends(std::span<const int64_t> sizes_bytes, int64_t shard_size_bytes) {
  std::vector<size_t> ends;
  int64_t filled_bytes = 0;
  for (size_t i = 0; i < sizes_bytes.size(); ++i) {
    if (filled_bytes > 0 && sizes_bytes[i] > 0 &&
        sizes_bytes[i] > shard_size_bytes - filled_bytes) {
      ends.push_back(i);
      filled_bytes = 0;
    }
    filled_bytes = add_output_bytes(filled_bytes, sizes_bytes[i]);
  }
  ends.push_back(sizes_bytes.size());
  return ends;
}

}  // namespace regraft
