#pragma once

#include <memory>
#include <set>

#include "rules/actions/name_sets.h"

namespace regraft {

// A checkpoint's tensors as the model has them once it is loaded, which is how an adapter sees
// them.
class LoadedModel {
 public:
  // With `converts`, the tensors of a model of transformers get their loaded names.
  LoadedModel(Graph& graph, Json config, const std::vector<Item>& stored, bool converts);

  std::optional<size_t> find(const std::string& name) const;
  std::vector<size_t> tensors_of(const std::string& module) const;  // Not those of its children.
  // A tensor that the checkpoint lacks.
  size_t add(const Item& item);
  // The names that share its storage, with its own.
  std::vector<size_t> tied_with(size_t index) const;
  // Empty unless the model's code is known.
  std::optional<bool> has_inputs_first(const std::string& name, bool is_stacked) const;
  // Whether tie_word_embeddings has this value, in the config or in that of its text model.
  bool says_tied(bool value) const;

  Json config;
  std::shared_ptr<const ModelNames> names;  // Null unless it is a model of transformers.
  Diagnostics refusals;                     // Why such a model's tensors could not be converted.
  std::vector<Conversion> conversions;
  std::vector<Item> items;  // Their results in order, and then those that were added.
  size_t stored_count = 0;
  std::set<std::string, std::less<>> modules;
  std::vector<std::vector<size_t>> config_ties;  // The first of each is the embedding.

 private:
  void add_config_ties();

  std::map<std::string, size_t> by_name_;
  std::multimap<uint64_t, size_t> by_tie_;
};

}  // namespace regraft
