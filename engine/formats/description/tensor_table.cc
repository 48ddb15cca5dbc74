#include "engine/formats/description/tensor_table.h"

#include <fmt/format.h>

#include <unordered_map>

#include "engine/conventions/quantization.h"
#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/formats/bytes.h"
#include "engine/formats/description/braces.h"
#include "engine/formats/description/document.h"

namespace regraft {
namespace {

constexpr std::string_view kRowKeys[] = {"dtype",  "shape",  "buffer", "tied",
                                         "tensor", "values", "text"};

[[noreturn]] void fail_too_many(const Yaml& node) {
  fail_at(node,
          fmt::format(
              "the description is past the limit of {} tensors, {} of names or {} levels of braces",
              kMaxTensors, size_text(kMaxTextBytes), kMaxNesting));
}

// A vector of bytes is given as text, and other integers as a list.
bool is_text(const TensorInfo& info) { return info.dtype == DType::uint8 && !info.shape.empty(); }

std::string described_content(const Yaml& node, const TensorInfo& info, const std::string& name) {
  std::string bytes = node.text;
  for (const Yaml& item : node.items) {
    const Json number = to_json(item);
    if (!number.is_number_integer() || size_bytes(info.dtype) > 8)
      fail_at(item, "`values` are whole numbers");
    append_little_endian(bytes, number.get<int64_t>(), static_cast<int>(size_bytes(info.dtype)));
  }
  if (std::ssize(bytes) != info.size_bytes() || !is_integer(info.dtype)) {
    fail_at(node, fmt::format("this does not fit the dtype and shape of {}", name),
            "describe the checkpoint again");
  }
  return bytes;
}

TensorInfo described_info(const Yaml& row, const std::string& name) {
  const Yaml* dtype = row.find("dtype");
  const Yaml* shape = row.find("shape");
  if (!dtype || !shape) {
    fail_at(row, fmt::format("{} has no {}", name, dtype ? "shape" : "dtype"),
            "write {dtype: float32, shape: [768, 3]}, or {tied: NAME}");
  }
  const std::optional<DType> parsed = parse_dtype(expect_text(*dtype, "a dtype"));
  if (!parsed) {
    fail_at(*dtype, fmt::format("{} has the unknown dtype {}", name, dtype->text),
            spelling_help(dtype->text, dtype_names()));
  }
  TensorInfo info{.dtype = *parsed};
  for (const Yaml& item : expect_kind(*shape, Yaml::Kind::list, "a shape").items) {
    const Json size = to_json(item);
    info.shape.push_back(size.is_number_integer() ? size.get<int64_t>() : -1);
  }
  if (!is_valid(info.shape) ||
      (info.shape.empty() ? 1 : info.shape.back()) % block_elements(info.dtype) != 0) {
    fail_at(*shape, fmt::format("{} has an impossible shape", name),
            fmt::format("give at most {} whole numbers, none negative, as in [768, 3]", kMaxRank));
  }
  if (const Yaml* buffer = row.find("buffer")) info.buffer = expect_flag(*buffer, "buffer");
  if (const Yaml* content = row.find(is_text(info) ? "text" : "values"))
    info.content = std::make_shared<const std::string>(described_content(*content, info, name));
  return info;
}

void add_content(const TensorInfo& info, Json& row) {
  if (!info.content) return;
  if (!is_text(info)) {
    row["values"] = content_integers(*info.content, info.dtype);
  } else if (is_utf8(*info.content)) {
    row["text"] = *info.content;
  }
}

struct TiedName {
  size_t place;
  std::string twin;
  const Yaml* row;
};
using Places = std::unordered_map<std::string_view, size_t>;

// A tie may name a tensor further down, or another tie.
void resolve_ties(Checkpoint& checkpoint, Items& items, const Places& places,
                  const std::vector<TiedName>& ties) {
  Tree& tree = checkpoint.tree;
  std::unordered_map<size_t, size_t> unresolved;
  for (const TiedName& tie : ties) {
    const auto twin = places.find(tie.twin);
    if (twin == places.end()) {
      std::vector<std::string> names;
      for (const auto& item : items) names.emplace_back(*tree.text(item.first));
      names.erase(names.begin() + static_cast<ptrdiff_t>(tie.place));
      fail_at(*tie.row, fmt::format("there is no tensor {} to tie to", tie.twin),
              names.empty() ? "" : "the nearest name is " + nearest(tie.twin, names).value_or(""));
    }
    unresolved[tie.place] = twin->second;
  }
  for (const TiedName& tie : ties) {
    const std::string name(*tree.text(items[tie.place].first));
    std::vector<size_t> chain{tie.place};
    while (unresolved.contains(chain.back())) {
      chain.push_back(unresolved.extract(chain.back()).mapped());
    }
    const auto* tensor = tree.get<value::Tensor>(items[chain.back()].second);
    if (!tensor) fail_at(*tie.row, fmt::format("the ties of {} lead to no dtype and shape", name));
    for (const size_t place : chain) tree[items[place].second] = *tensor;

    const TensorInfo& info = checkpoint.tensors[tensor->id];
    if (tie.row->find("dtype") || tie.row->find("shape")) {
      const TensorInfo said = described_info(*tie.row, name);
      if (said.dtype != info.dtype || said.shape != info.shape) {
        fail_at(*tie.row, fmt::format("{} differs in dtype or shape from {}", name, tie.twin));
      }
    }
  }
}

}  // namespace

std::vector<std::string> TensorTableReader::expand(const Yaml& pattern) {
  auto names = expand_braces(pattern.text, names_left_, name_bytes_left_);
  if (!names) fail_too_many(pattern);
  return std::move(*names);
}

TensorId TensorTableReader::add(const TensorInfo& info, const Yaml& row) {
  if (std::ssize(checkpoint_.tensors) == kMaxTensors) fail_too_many(row);
  checkpoint_.tensors.push_back(info);
  return static_cast<TensorId>(checkpoint_.tensors.size() - 1);
}

ValueId TensorTableReader::read_tensor(const Yaml& row) {
  expect_keys(row, std::span(kRowKeys).first(2), "a tensor");
  return checkpoint_.tree.add(value::Tensor{add(described_info(row, "a tensor"), row)});
}

ValueId TensorTableReader::read_table(const Yaml& table) {
  expect_kind(table, Yaml::Kind::map, "`tensors`");
  double name_count = 0;
  for (const Yaml& key : table.keys) {
    name_count += count_expansions(key.text);
    if (name_count > static_cast<double>(names_left_)) fail_too_many(key);
  }
  Tree& tree = checkpoint_.tree;
  Items items;
  Places places;
  std::vector<TiedName> ties;
  for (size_t i = 0; i < table.keys.size(); ++i) {
    const Yaml& key = table.keys[i];
    const Yaml& row = table.items[i];
    expect_keys(row, kRowKeys, key.text);
    std::vector<std::string> names = expand(key);
    const Yaml* tied = row.find("tied");
    std::vector<std::string> twins;
    if (tied) {
      expect_text(*tied, "tied");
      twins = expand(*tied);
      if (twins.size() != 1 && twins.size() != names.size()) {
        fail_at(*tied,
                fmt::format("{} cannot be tied to {}", counted(std::ssize(names), "name"),
                            twins.size()),
                "give one name, or as many as the key has");
      }
    }
    const Yaml* tensor_flag = row.find("tensor");
    std::optional<TensorInfo> info;
    if (!tied && (!tensor_flag || expect_flag(*tensor_flag, "tensor")))
      info = described_info(row, key.text);

    names_left_ -= std::ssize(names);
    for (size_t j = 0; j < names.size(); ++j) {
      name_bytes_left_ -= std::ssize(names[j]);
      const ValueId name = tree.add(std::move(names[j]));
      if (!places.emplace(*tree.text(name), items.size()).second) {
        fail_at(key, fmt::format("{} is described twice", *tree.text(name)));
      }
      if (tied) ties.push_back({items.size(), twins[twins.size() == 1 ? 0 : j], &row});
      if (tied) name_bytes_left_ -= std::ssize(ties.back().twin);
      if (name_bytes_left_ < 0) fail_too_many(key);
      // Of another value, writers need to know only which format held it.
      items.emplace_back(name, tree.add(info ? Value(value::Tensor{add(*info, row)})
                                             : value::Global{.name = checkpoint_.format}));
    }
  }
  resolve_ties(checkpoint_, items, places, ties);
  return tree.add_ordered_dict(std::move(items));
}

void check_describable(const Checkpoint& checkpoint, std::string_view name) {
  if (is_utf8(name)) return;
  throw BadInput(fmt::format("{}: the name {} is no UTF-8, so it cannot be described",
                             checkpoint.path.string(), name));
}

Json tensor_row(const TensorInfo& info) {
  return {{"dtype", dtype_name(info.dtype)}, {"shape", info.shape}};
}

Json tensor_table(const Checkpoint& checkpoint, std::span<const Weight> weights) {
  Json::object_t rows;
  rows.reserve(weights.size());
  std::unordered_map<TensorId, std::string_view> first_names;
  for (const Weight& weight : weights) {
    check_describable(checkpoint, weight.name);
    Json row = {{"tensor", false}};
    if (weight.tensor) {
      const auto [first, is_first] = first_names.emplace(*weight.tensor, weight.name);
      row = is_first ? tensor_row(checkpoint.tensors[*weight.tensor])
                     : Json{{"tied", escape_braces(first->second)}};
      if (is_first && weight.buffer) row["buffer"] = true;
      if (is_first) add_content(checkpoint.tensors[*weight.tensor], row);
    }
    rows.emplace_back(escape_braces(weight.name), std::move(row));
  }
  return rows;
}

}  // namespace regraft
