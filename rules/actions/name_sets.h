#pragma once

#include "engine/conventions/transformers_names.h"
#include "rules/actions/selection.h"

namespace regraft {

inline constexpr std::string_view kNamesAction = "transformers-names";

// Tensors in one of transformers' sets of names, and what they are in the other.
struct Conversion {
  const Json* step = nullptr;              // Null for a rename.
  std::vector<std::vector<Item>> sources;  // For each of the step's patterns, by index.
  std::vector<Item> results{};
};

// Every item is in one conversion. Rejects all of them if one cannot be converted.
std::vector<Conversion> convert_names(Graph& graph, const ModelNames& model, NameSet to,
                                      const std::vector<Item>& items);
std::vector<Item> results_of(std::vector<Conversion> conversions);
// From either set. Rejects a name that transformers would save, but not load again.
std::vector<Item> as_saved(Graph& graph, const ModelNames& model, std::vector<Item> items);
bool is_of_an_input(const Item& item);
// For a conversion to the loaded names: its sources, if its results had these values.
std::vector<Tensor> convert_back(Graph& graph, const Json& config, const Conversion& conversion,
                                 const std::vector<Expr>& values);

// Whether an item has another name or value than the tensor that was selected.
inline bool is_converted(const Item& item) {
  return item.tensor.name != item.place->name || item.tensor.value != item.place->value;
}

}  // namespace regraft
