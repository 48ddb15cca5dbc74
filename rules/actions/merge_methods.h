#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/plan/graph.h"

namespace regraft {

struct MergeMethod;

// One tensor of each model, and settings that fit them.
struct Merge {
  const MergeMethod* method = nullptr;
  std::vector<Expr> models;  // These and the base have one shape, and one working dtype.
  Expr base{};
  std::vector<double> weights;
  double t = 0;
  double density = 0;
  double lambda = 0;
  bool normalize = false;
  bool rescale = false;
  uint64_t random_key = 0;
};

struct MergeMethod {
  enum class Sparsifier : uint8_t { none, magnitude, random };

  std::string_view name;
  // In the working dtype. A NaN in it is an `overflow`. Rejects models that it cannot take.
  Expr (*formula)(Graph&, const Merge&) = nullptr;
  std::vector<std::string_view> settings;  // The keys that it reads, with `base` if it needs one.
  Sparsifier sparsifier = Sparsifier::none;
  bool elects_signs = false;
  bool normalizes = false;  // By default.
  bool rescales = false;    // By default.
};

std::span<const MergeMethod> merge_methods();

}  // namespace regraft
