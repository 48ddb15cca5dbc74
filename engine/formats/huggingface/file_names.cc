#include "engine/formats/huggingface/file_names.h"

#include <fmt/format.h>

#include "engine/core/json.h"
#include "engine/core/limits.h"
#include "engine/formats/bytes.h"
#include "engine/formats/reading.h"

namespace regraft {
namespace {

std::string dotted(const std::string& part) { return part.empty() ? part : "." + part; }
std::string_view extension(const WeightFileNames& names) {
  return names.pickled ? ".bin" : ".safetensors";
}

}  // namespace

std::optional<WeightFileNames> WeightFileNames::parse(std::string_view name) {
  if (name.find('/') != std::string_view::npos) return std::nullopt;
  for (const bool pickled : {false, true}) {
    WeightFileNames names{.pickled = pickled};
    const size_t end = name.rfind(extension(names));
    if (end == std::string_view::npos || end == 0) continue;
    const size_t dot = std::min(name.find('.'), end);
    names.stem = name.substr(0, dot);
    if (dot < end) names.variant = name.substr(dot + 1, end - dot - 1);
    if (names.single() == name && names.variant.find("-of-") == std::string::npos) return names;

    names.stem = name.substr(0, end);
    std::string_view variant = name.substr(end + extension(names).size());
    if (!variant.starts_with(".index.") || !variant.ends_with(".json")) continue;
    variant.remove_prefix(7);
    names.variant = variant.substr(0, std::max<size_t>(variant.size(), 5) - 5);
    return names;
  }
  return std::nullopt;
}

std::string WeightFileNames::single() const {
  return fmt::format("{}{}{}", stem, dotted(variant), extension(*this));
}

std::string WeightFileNames::index() const {
  return fmt::format("{}{}.index{}.json", stem, extension(*this), dotted(variant));
}

std::string WeightFileNames::shard(size_t number, size_t count) const {
  return fmt::format("{}{}-{:05}-of-{:05}{}", stem, dotted(variant), number, count,
                     extension(*this));
}

WeightFileNames WeightFileNames::as_safetensors() const {
  return {.stem = stem == "pytorch_model" ? "model" : stem, .variant = variant};
}

bool WeightFileNames::is_standard() const {
  return stem == (pickled ? "pytorch_model" : "model") || stem == "diffusion_pytorch_model" ||
         stem == "adapter_model";
}

bool is_index_name(std::string_view name) {
  return name.ends_with(".json") && WeightFileNames::parse(name);
}

std::map<std::string, std::string> read_weight_map(const Path& index) {
  const auto text = read_text_file(index);
  check_row_count(index, text->text, "-of-");
  const Json parsed = parse_json(text->text, index.string());
  const auto weight_map = parsed.find("weight_map");
  if (weight_map == parsed.end() || !weight_map->is_object()) {
    fail_damaged(index, "it has no weight_map");
  }
  if (std::ssize(*weight_map) > kMaxTensors) fail_past_limit(index, kMaxTensors, "tensors");
  std::map<std::string, std::string> files;
  for (const auto& [name, file] : weight_map->items()) {
    if (!file.is_string()) fail_damaged(index, "it gives no file for " + name);
    files.emplace(name, file.get<std::string>());
  }
  return files;
}

}  // namespace regraft
