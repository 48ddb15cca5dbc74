#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/source.h"
#include "engine/checkpoint/weights.h"
#include "engine/report/render.h"
#include "engine/report/report.h"

namespace regraft {

// A checkpoint's weights, and where to read them.
struct WeightsView {
  const Source& source;
  const Weights& weights;
};

struct CompareOptions {
  // Values agree if |a - b| <= atol + rtol * |b|, or if both are NaN.
  double atol = 0;
  double rtol = 0;
  std::function<void(int64_t done_bytes, int64_t total_bytes)> progress{};
};

struct ValueDifference {
  int64_t elements = 0;  // How many elements do not agree.
  // Infinite if just one side is finite. Empty for packed dtypes.
  std::optional<double> max_absolute{};
  std::optional<double> max_relative{};
};

struct Difference {
  std::string name;
  std::optional<TensorInfo> a{};
  std::optional<TensorInfo> b{};
  std::optional<ValueDifference> values{};  // Set only if the shapes are equal.
};

struct Comparison {
  std::vector<CheckpointRow> checkpoints;  // "a" and "b"
  bool compared_values = false;
  int64_t same = 0;
  std::vector<Difference> differences;  // In a's order, then b's.
};

// Reads a few megabytes at a time. Throws as Source does.
Comparison compare_weights(WeightsView a, WeightsView b, const CompareOptions& options);

// Each tensor whose values differ gets a line. Other differences are folded into patterns.
std::string render_comparison(const Comparison& comparison, const TextStyle& style = {});
void write_json(std::ostream& out, const Comparison& comparison);
std::string render_markdown(const Comparison& comparison);
std::string render_annotations(const Comparison& comparison);

}  // namespace regraft
