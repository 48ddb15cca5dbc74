#pragma once

#include "rules/actions/adapter_names.h"
#include "rules/actions/adapter_settings.h"

namespace regraft {

// The update scale * b @ a of one weight.
struct Lora {
  enum class Kind : uint8_t { layer, embedding, parameter };

  Expr a{};  // [rank, inputs], and b is [outputs, rank]. For stacked experts, an axis goes first.
  Expr b{};
  double scale = 1;
  Kind kind = Kind::layer;
  bool has_inputs_first = false;  // The weight has, so the product is transposed.
  Expr alpha{};                   // A further factor, which kohya stores as a tensor.
  Expr magnitude{};               // DoRA's, for each output.
};

// What an adapter does to one tensor of its base, in this order.
struct Adaptation {
  Expr whole{};
  bool is_own_copy =
      false;  // Under modules_to_save, so the names that were tied to it do not see it.
  std::vector<int64_t> tokens{};
  Expr token_rows{};
  std::optional<Lora> lora{};   // lora_B.bias is an update of rank 1 to a bias.
  std::vector<size_t> parts{};  // The adapter's tensors that went into it.
};

struct Adapter : AdapterNames {
  Json settings{};
  std::map<size_t, Adaptation> adaptations{};  // By the base's item.
  size_t first_new = 0;  // The base's items from here on are saved modules that it lacks.
  std::map<size_t, std::string> unused{};  // Tensors that change nothing, each with the reason.
};

// `tensors` have the names of their file, and `settings` is its config. Every mistake goes to
// `diagnostics`, and then the result is empty.
std::optional<Adapter> read_adapter(Graph& graph, const Json& config, const std::vector<Item>& base,
                                    const std::vector<Item>& tensors, const Operand& settings,
                                    Diagnostics& diagnostics);

// PEFT nests the adapters of a module's parameters in the module's order, which ends in this one.
inline bool is_last_parameter(std::string_view name) { return name.ends_with(".down_proj"); }

}  // namespace regraft
