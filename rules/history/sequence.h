#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "rules/compile/stage.h"

namespace regraft {

using Recipes = std::span<const std::shared_ptr<const Recipe>>;

// Recipes run one on the result of another, and fused into one outcome.
class Sequence {
 public:
  // With no `sources`, it starts from the first recipe's `like`. It stops at a stage that has
  // errors.
  Sequence(Compilation& compilation, Recipes recipes, const std::vector<Path>& sources);

  Outcome& outcome() { return outcome_; }
  const std::deque<Stage>& stages() const { return stages_; }
  // In terms of the outcome's origins.
  std::vector<Expr> in_origins(std::vector<Expr> values) const;

 private:
  LoadedCheckpoint as_source(const Stage& next);

  Compilation& compilation_;
  std::deque<Stage> stages_;
  std::vector<std::unique_ptr<OutputBuilder>> earlier_drafts_;
  Outcome outcome_;
};

}  // namespace regraft
