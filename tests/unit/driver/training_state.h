#pragma once

#include "tests/unit/driver/workbench.h"

// A model in training, and a recipe with each kind of move.
namespace regraft::testing {

inline const std::vector<std::pair<std::string, Shape>> kParameters = {
    {"embed", {5, 2}}, {"kernel", {2, 3}}, {"qk", {6, 2}}, {"gate", {4, 2}}, {"up", {4, 2}}};

// The join takes its members in another order than the model's.
inline const std::string kMoves = R"(
rules:
  - {match: embed, rename: tokens}
  - {match: kernel, transpose: true}
  - {match: qk, split: {into: [q, k], sizes: [4, 2]}}
  - {match: '(gate|up)', concat: {into: mlp, order: [up, gate]}}
)";

// What kMoves makes of tensors that are named and shaped as the parameters are.
inline Arrays moved(const Arrays& old) {
  return {{"tokens", old.at("embed")},
          {"kernel", transposed(old.at("kernel"))},
          {"q", rows(old.at("qk"), 0, 4)},
          {"k", rows(old.at("qk"), 4, 6)},
          {"mlp", joined(old.at("up"), old.at("gate"))}};
}

// Adam's state for one parameter, as a table of tensors.
inline std::string adam_table(const Shape& shape) {
  return fmt::format("{{step: {{dtype: float32, shape: []}}, exp_avg: {0}, exp_avg_sq: {0}}}",
                     fmt::format("{{dtype: float32, shape: {}}}", shape));
}

// Adam's state dict, as an entry of a description. `first_table` may stand for that of parameter 0.
inline std::string adam_entry(const std::string& first_table = adam_table(kParameters[0].second)) {
  std::string state = "'0': {$tensors: " + first_table + "}";
  for (size_t i = 1; i < kParameters.size(); ++i)
    state += fmt::format(", '{}': {{$tensors: {}}}", i, adam_table(kParameters[i].second));
  return "{state: {" + state + "}, param_groups: [{lr: 0.5, params: [0, 1, 2, 3, 4]}]}";
}

inline std::string training_checkpoint() {
  return weights_of(kParameters) + "weights: model\n" +
         "entries: {epoch: 7, ema: {$tensors: like-weights}, optimizer: " + adam_entry() + "}";
}

}  // namespace regraft::testing
