#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoint.h"
#include "engine/core/json.h"

namespace re2 {
class RE2;
}

namespace regraft {

inline constexpr const char* kQuantizationKey = "quantization_config";
inline constexpr const char* kMethodKey = "quant_method";
inline constexpr const char* kCompressedTensors = "compressed-tensors";
// Where AutoGPTQ, AutoAWQ and ModelOpt keep their settings, with the method that each implies.
inline constexpr std::pair<const char*, const char*> kQuantizationFiles[] = {
    {"quantize_config.json", "gptq"},
    {"quant_config.json", "awq"},
    {"hf_quant_config.json", "modelopt"}};

// Whether a tensor's few bytes tell the shape or the layout of a quantized weight.
bool holds_weight_shape(std::string_view name, const TensorInfo& info);
std::vector<int64_t> content_integers(std::string_view bytes, DType dtype);

// The places of a config that hold quantization settings, the outermost first.
std::vector<Json::json_pointer> quantization_places(const Json& config);
// The same, in one of kQuantizationFiles.
inline Json::json_pointer place_in_file(const Json& content) {
  return Json::json_pointer(content.value("quantization", Json()).is_object() ? "/quantization"
                                                                              : "");
}
// A config with those places taken out.
Json without_quantization(Json config);
// "mlx" for MLX's tables, which name none. Else empty if the table names none.
std::string quantization_method(const Json& table);

// One layer's part of a quantization_config: the table without its lists of names.
using LayerSettings = std::shared_ptr<const Json>;

// Tells which layers a quantization_config is about, as its loader would.
class QuantizationConfig {
 public:
  explicit QuantizationConfig(const Json& table = Json::object());

  // Null if the loader would leave the module plain.
  LayerSettings settings_of(const std::string& module) const;
  // For a module that is known to be quantized. Never null.
  LayerSettings settings_of_quantized(const std::string& module) const;
  // A pattern that RE2 cannot read, such as one with a lookahead. It is taken to match nothing.
  const std::string& unread_pattern() const { return unread_pattern_; }

 private:
  struct Choice {
    std::shared_ptr<const re2::RE2> modules;
    LayerSettings settings;  // Null for modules that stay plain.
  };

  void choose(const std::vector<std::string>& patterns, LayerSettings settings);
  void add_groups(const Json& groups);

  std::vector<Choice> choices_;  // The first that matches holds.
  LayerSettings common_;
  std::string unread_pattern_;
};

// The keys that list the layers which stay plain. A method's own is `plain_layers_key`.
inline constexpr const char* kPlainLayersKeys[] = {
    "ignore",         "llm_int8_skip_modules", "modules_to_not_convert",
    "ignored_layers", "exclude_modules",       "exclude"};
const char* plain_layers_key(const std::string& method);

}  // namespace regraft
