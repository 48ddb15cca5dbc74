#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/core/json.h"

namespace regraft {

// A folder has the saved names, and state_dict() the loaded ones.
enum class NameSet : uint8_t { loaded, saved };

// What becomes of one tensor on its way to the other set.
struct NameRoute {
  std::vector<std::string> names;  // Several if it is cut. A `*` stands for each index.
  // The table's row, if its value changes. Tensors with the same names are then joined.
  const Json* step = nullptr;
  size_t part = 0;  // Which of the step's patterns found it.
  std::optional<int64_t> index{};
};

// transformers' steps for the model of one config, and for the models nested in it. They come from
// transformers_names.json, which tools/transformers_table.py makes and explains.
class ModelNames {
 public:
  // Throws RecipeError, with the model's name, if the table cannot tell.
  explicit ModelNames(Json config);
  ModelNames(const ModelNames&) = delete;
  ModelNames& operator=(const ModelNames&) = delete;
  ~ModelNames();

  const Json& config() const { return config_; }
  const std::string& title() const { return title_; }
  bool changes_values() const;
  // From each name that tie_word_embeddings ties to the name that it shares, as they are loaded.
  const Json& ties() const { return ties_; }
  // One for each name. Loading leaves alone those that are loaded already.
  std::vector<NameRoute> routes(const std::vector<std::string>& names, NameSet to) const;

 private:
  struct Step;
  struct Visit;
  void add_model(const std::string& class_name, const std::string& type, Visit visit);
  void add_steps(const Json& steps, const std::optional<std::string>& scope);
  void check_nested(const Json& table, const std::string& place) const;
  std::string with_own_prefix(const std::string& name) const;
  [[noreturn]] void refuse(const std::string& reason) const;

  Json config_;
  std::string title_;
  Json ties_ = Json::object();
  const Json* root_ = nullptr;
  std::string prefix_;  // The base model's name in the whole, with its dot.
  std::vector<Step> steps_;
  std::string kept_;                 // A pattern for loaded names that a step would spoil.
  std::vector<std::string> places_;  // Of the configs whose models were found.
};

}  // namespace regraft
