#pragma once

#include <map>
#include <unordered_map>

#include "rules/quantized/scheme.h"

namespace regraft {

// Judges weights whose stored tensors a recipe has moved one by one.
class FitJudge {
 public:
  explicit FitJudge(Graph& graph) : graph_(graph) {}

  void add_source(const StoredWeight& weight) { sources_.emplace(weight.codes(), &weight); }
  // What has been done to the codes, as if done to the sources' `plain`.
  Expr plain_value(const Form& form);
  // Empty if each code is seen to be with the scale and zero that it had. The weight needs a form.
  std::string misfit(const StoredWeight& weight);

 private:
  std::vector<const StoredWeight*> sources_of(Expr codes) const;
  bool traces_alike(const Form& form, const std::vector<const StoredWeight*>& sources);

  Graph& graph_;
  std::unordered_map<Expr, const StoredWeight*> sources_;  // By their codes.
  std::map<std::vector<Expr>, bool> verdicts_;
};

}  // namespace regraft
