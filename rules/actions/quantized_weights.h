#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "rules/actions/tensor.h"
#include "rules/quantized/fit.h"
#include "rules/quantized/recognize.h"

namespace regraft {

// Tensors that form a quantized weight at some point of a recipe.
struct HeldWeight {
  const StoredWeight* weight = nullptr;
  std::string name;  // Of the plain weight.
  std::map<std::string, const Tensor*> parts;
  std::string misfit{};  // How rules may have parted its codes from their scales.

  const Tensor& codes() const { return *parts.at(std::string(weight->scheme->codes)); }
};

// What one run of a recipe knows of quantized weights.
class QuantizedWeights {
 public:
  struct Decoded {
    const StoredWeight* weight = nullptr;
    Expr plain{};
    std::map<std::string, Lineage> lineages;  // By role.
  };

  QuantizedWeights(Graph& graph, std::deque<StoredWeight>& store) : graph_(graph), store_(store) {}

  // Gives the source's tensors their roles.
  std::vector<HeldWeight> mark(const std::vector<Tensor*>& tensors);
  // Takes over a weight that a rule has made, and gives a tensor its role in one.
  const StoredWeight* add(StoredWeight weight);
  static void set_role(Tensor& tensor, const StoredWeight* weight, std::string_view role);
  // The weights that these tensors form now. `block` replaces the config's weight_block_size.
  std::vector<HeldWeight> find(const std::vector<const Tensor*>& tensors, const Shape& block = {});

  // The plain value. It is remembered, so that `quantize: source` can undo it.
  Expr dequantize(const HeldWeight& held, DType dtype);
  // Null unless the node is what `dequantize` made, on the stored axes.
  const Decoded* decoded(Expr node) const;
  // The dequantized weights whose values make up this one, each once.
  std::vector<const Decoded*> decoded_in(Expr value) const;

  bool any() const { return has_any_; }

  // The source's config, and a layer's settings by the name of its plain weight.
  std::function<const Json&()> config{};
  std::function<LayerSettings(const std::string&)> settings_of{};
  const Span* last_dequantize = nullptr;

 private:
  std::vector<HeldWeight> gather(
      const std::vector<const Tensor*>& tensors,
      const std::function<const StoredWeight*(StoredWeight, HeldWeight&)>& take);

  Graph& graph_;
  std::deque<StoredWeight>& store_;
  bool has_any_ = false;
  FitJudge fit_{graph_};
  std::unordered_map<Expr, Decoded> decoded_;
};

Diagnostic misfit_warning(const HeldWeight& held);
[[noreturn]] void reject_mixed_codes();

// The dtype of StoredWeight::plain. Being of one byte, it does not count towards a model's dtype.
inline constexpr DType kQuantizedDType = DType::float8_e4m3fn;

}  // namespace regraft
