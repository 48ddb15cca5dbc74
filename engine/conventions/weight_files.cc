#include "engine/conventions/weight_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "engine/conventions/peft.h"
#include "engine/core/text.h"

namespace regraft {
namespace {

std::string dotted(const std::string& part) { return part.empty() ? part : "." + part; }
std::string_view extension(const WeightFileNames& names) {
  return names.pickled ? ".bin" : ".safetensors";
}

bool has_weights_stem(std::string_view name) {
  static constexpr std::array kStems = {"model.",         "model-",       "pytorch_model",
                                        kAdapterStem,     "consolidated", "diffusion_pytorch_model",
                                        "openvino_model", "open_clip"};
  return std::ranges::any_of(kStems, [&](const char* stem) { return name.starts_with(stem); });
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
         stem == kAdapterStem;
}

bool is_index_name(std::string_view name) {
  return name.ends_with(".json") && WeightFileNames::parse(name);
}

bool is_copy_of_weights(std::string_view file_name) {
  static constexpr std::array kEndings = {".bin", ".pt", ".pth", ".safetensors", ".xml"};
  static constexpr std::array kIndexes = {".safetensors.index.", ".bin.index.", ".h5.index.",
                                          ".msgpack.index."};
  const std::string name = lower_case(file_name);
  const auto ends = [&](const char* ending) { return name.ends_with(ending); };
  const auto holds = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (ends(".json")) return std::ranges::any_of(kIndexes, holds);
  return has_weights_stem(name) && (std::ranges::any_of(kEndings, ends) || holds(".ckpt"));
}

bool may_hold_weights(std::string_view file_name) {
  const std::string name = lower_case(file_name);
  // The last is DeepSpeed's.
  return is_copy_of_weights(name) || name.ends_with(".safetensors") || name.ends_with(".ckpt") ||
         name.ends_with("_model_states.pt");
}

}  // namespace regraft
