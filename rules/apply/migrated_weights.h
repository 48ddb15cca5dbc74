#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "rules/actions/workspace.h"
#include "rules/sources/sources.h"

namespace regraft {

// A member of the working set before any rule.
struct SourceTensor {
  std::string name;
  Expr value{};                   // A Read, or null for `_extra_state`.
  std::optional<ValueId> node{};  // In the source's tree. Inputs and further files have none.
  bool buffer = false;
  bool is_input = false;
  bool is_average = false;
  bool is_quantized = false;  // Set only in a plain view.
};

std::vector<SourceTensor> origins_of(const std::vector<SourcePart>& parts, Graph& graph);

// The origin as a member of the working set.
Tensor untouched(const SourceTensor& origin, int index);

// The weights that a recipe makes of its origins, forwards or backwards.
struct MigratedWeights {
  std::vector<SourceTensor> origins;
  std::vector<Tensor> tensors{};  // In the output's order.
  std::vector<Drop> drops{};
  // Whether `tensors` is in the order of the new model's parameters.
  enum class Order : uint8_t {
    known,       // From a target.
    as_written,  // There is no target, so each tensor is where its rule left it.
    guessed,     // By put_in_model_order.
    lost,        // The format of the target, or else of the source, has no order.
  };
  Order order = Order::as_written;
  Json config_edits = Json::object();  // Keys that an action has made stale, by path.
  // If any weight is quantized: the same result with each as one tensor, of the plain weight's name
  // and shape, which is how a config and a bias see it. Its values cannot be computed.
  std::shared_ptr<const MigratedWeights> plain_view{};
  Json quantization{};  // In that view: the source's quantization_config.

  const MigratedWeights& as_plain() const { return plain_view ? *plain_view : *this; }

  // The first origin of a tensor that is from the source itself, and not from an input. Else null.
  const SourceTensor* origin_of(const Tensor& tensor) const;
};

std::vector<Signature> signatures_of(const MigratedWeights& result);

// Whether any tensor has another name or other bits than in the source.
bool changes_anything(const MigratedWeights& result);

// For weights that are as written, the indices of their tensors as a module would list them. Empty
// if that is no guess: if the rules only rename, drop, or change tensors in place.
std::optional<std::vector<size_t>> guess_model_order(const MigratedWeights& result);
void put_in_model_order(MigratedWeights& result);

// Does to other values, such as a copy of the weights, what was done to the weights.
using Transform = std::function<MigratedWeights(std::vector<SourceTensor>, Diagnostics&)>;

// Tells which origins an output tensor is made of.
class Provenance {
 public:
  explicit Provenance(const MigratedWeights& result);
  // Those that reach its value, from left to right.
  std::vector<int> origins_in(const Tensor& tensor) const;

 private:
  const MigratedWeights& result_;
  std::unordered_multimap<Expr, int> by_value_;
  bool has_empty_origins_ = false;
};

// The dtype that most elements have, among the values that count.
std::optional<DType> commonest_dtype(const std::vector<Expr>& values, bool (*counts)(Expr));
// The floating dtype of 16 bits or more that most elements have.
std::optional<DType> commonest_float(const std::vector<Expr>& values);

template <class Holder>
std::vector<Expr> values_of(const std::vector<Holder>& holders) {
  std::vector<Expr> values;
  values.reserve(holders.size());
  for (const Holder& holder : holders) {
    if (holder.value) values.push_back(holder.value);
  }
  return values;
}

}  // namespace regraft
