#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "rules/parse/recipe.h"
#include "rules/sources/job.h"

namespace regraft {

// Names whose values are worked out on first use: params, `config`, `entries`.
class LazyScope : public Scope {
 public:
  using Scope::Scope;
  void define(const std::string& name, std::function<Json()> make,
              ValuesRead* values_read = nullptr);
  Operand value_of(const std::string& name) const override;

 private:
  std::map<std::string, std::function<Operand()>> makers_;
  mutable std::map<std::string, Operand> values_;
};

// A recipe's params. A default is evaluated when it is needed, since it may read the config.
class Params : public LazyScope {
 public:
  Params(const Recipe& recipe, const Scope& source_variables);
  Params(const Params&) = delete;
  Params& operator=(const Params&) = delete;

  void set(const std::string& name, Json value);
  // Takes those of the job's values that the recipe has a param for. Rejects the usage if one does
  // not fit, and later if a param that is left without a value is read.
  void take_from(const Compilation& compilation);
  void check_all_set() const;
  // Every param, by name, as a stamp holds them.
  std::string as_json() const;

 private:
  const Recipe& recipe_;
};

// Rejects the usage if the job sets a param or an input that none of the recipes has.
void check_assignments(const Job& job, const std::vector<std::shared_ptr<const Recipe>>& recipes);

}  // namespace regraft
