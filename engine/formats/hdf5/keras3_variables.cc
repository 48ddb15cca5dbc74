#include <re2/re2.h>

#include <algorithm>
#include <bit>

#include "engine/formats/hdf5/names.h"

namespace regraft::hdf5 {
namespace {

constexpr int kAnyRank = -1;
constexpr int kKernelRank = -2;  // Two more than the digit in the name of the class.

struct KnownVariable {
  const char* name;
  int rank = kAnyRank;
  const char* option = nullptr;  // The variable exists only if this is true.
  bool is_floating = true;       // A quantized layer has others, under the same numbers.
};

struct KnownClass {
  RE2 pattern;
  std::vector<KnownVariable> variables;  // In the order in which Keras numbers them.
};

const KnownClass* find_known_class(std::string_view name) {
  constexpr KnownVariable kBias{"bias", 1, "use_bias"};
  constexpr KnownVariable kGamma{"gamma", kAnyRank, "scale"};
  constexpr KnownVariable kBeta{"beta", kAnyRank, "center"};
  static const KnownClass kClasses[] = {
      {"dense", {{"kernel", 2}, kBias}},
      {"einsum_dense", {{"kernel"}, {"bias", kAnyRank, "bias_axes"}}},
      {"(depthwise_)?conv[123]d(_transpose)?", {{"kernel", kKernelRank}, kBias}},
      {"separable_conv[12]d",
       {{"depthwise_kernel", kKernelRank}, {"pointwise_kernel", kKernelRank}, kBias}},
      {"embedding", {{"embeddings", 2}}},
      {"reversible_embedding", {{"embeddings", 2}, {"reverse_embeddings", 2, "untied"}}},
      {"batch_normalization", {kGamma, kBeta, {"moving_mean"}, {"moving_variance"}}},
      {"(layer|group)_normalization", {kGamma, kBeta}},
      {"rms_normalization", {{"scale"}}},
      {"spectral_normalization", {{"vector_u", 2}}},
      {"normalization", {{"mean"}, {"variance"}, {"count", 0, nullptr, false}}},
      {"p_re_lu", {{"alpha"}}},
      {"(lstm|gru|simple_rnn|conv_lstm)_cell",
       {{"kernel"}, {"recurrent_kernel"}, {"bias", kAnyRank, "use_bias"}}},
      {"attention", {{"scale", 0, "use_scale"}, {"concat_score_weight", 0, "concat"}}},
      {"additive_attention", {{"scale", 1}}},
  };
  const auto* found = std::ranges::find_if(
      kClasses, [&](const KnownClass& each) { return RE2::FullMatch(name, each.pattern); });
  return found == std::end(kClasses) ? nullptr : found;
}

bool variable_fits(const KnownVariable& known, std::string_view layer_class,
                   const TensorInfo& info) {
  const int rank = known.rank == kKernelRank
                       ? 2 + layer_class[layer_class.find_first_of("123")] - '0'
                       : known.rank;
  return (rank == kAnyRank || rank == std::ssize(info.shape)) &&
         is_floating(info.dtype) == known.is_floating;
}

bool is_switched_off(const Json& options, std::string_view option) {
  const auto is = [&](std::string_view key, const Json& value) {
    return options.is_object() && options.contains(key) && options[key] == value;
  };
  if (is("rms_scaling", true)) return option == "center";
  return option == "concat" ? is("score_mode", "dot") : is(option, false);
}

}  // namespace

std::vector<std::string> keras3_variable_names(std::string_view layer_class, const Json& options,
                                               std::span<const TensorInfo> variables) {
  const KnownClass* known = find_known_class(layer_class);
  if (!known) return {};
  std::vector<std::vector<std::string>> fitting;
  for (unsigned present = 0; present < 1U << known->variables.size(); ++present) {
    if (std::popcount(present) != std::ssize(variables)) continue;
    std::vector<std::string> names;
    bool fits = true;
    for (size_t i = 0; i < known->variables.size(); ++i) {
      const KnownVariable& variable = known->variables[i];
      if ((present >> i & 1) == 0) {
        fits = fits && variable.option != nullptr;
        continue;
      }
      fits = fits && variable_fits(variable, layer_class, variables[names.size()]) &&
             (variable.option == nullptr || !is_switched_off(options, variable.option));
      names.emplace_back(variable.name);
    }
    if (fits) fitting.push_back(std::move(names));
  }
  return fitting.size() == 1 ? fitting.front() : std::vector<std::string>();
}

}  // namespace regraft::hdf5
