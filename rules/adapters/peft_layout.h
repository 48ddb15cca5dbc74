#pragma once

#include "rules/actions/adapter.h"

namespace regraft {

// What the new adapter does to one tensor of the new base.
struct NewAdaptation : Adaptation {
  std::string name;  // As the adapter knows it.
  const Tensor* tensor = nullptr;
};

struct PeftTensor {
  std::string name;
  Expr value{};
  const Tensor* base = nullptr;
};

// Lays out the adaptations, one for each tensor of the model, as PEFT saves them. It changes
// `settings` so that PEFT puts each in its place.
std::vector<PeftTensor> lay_out_for_peft(Graph& graph, const std::vector<NewAdaptation>& model,
                                         Json& settings);

// Sets the keys that say which modules are adapted, and with which rank and alpha.
void set_peft_targets(const std::vector<NewAdaptation>& model,
                      const std::set<std::string>& saved_modules, Json& settings);

// Of a layer with a LoRA: the name by which PEFT's config picks it.
std::string target_of(const NewAdaptation& layer);
bool is_bias_update(const NewAdaptation& layer);

}  // namespace regraft
