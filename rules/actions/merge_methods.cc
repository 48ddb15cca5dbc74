// The formulas of merges. Their results, thresholds and defaults agree with mergekit's.

#include "rules/actions/merge_methods.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "rules/actions/tensor.h"
#include "rules/actions/tensor_algebra.h"
#include "rules/syntax/reject.h"

namespace regraft {
namespace {

using Sparsifier = MergeMethod::Sparsifier;

Expr sum_of(Graph& graph, std::vector<Expr> terms) {
  return graph.elementwise(op::Elementwise::Kind::add, std::move(terms));
}

Expr times(Graph& graph, Expr value, double factor) {
  return factor == 1 ? value : formula(graph, "x * factor", {{"x", value}, {"factor", factor}});
}

Expr change_from(Graph& graph, Expr base, Expr model) {
  return graph.elementwise(op::Elementwise::Kind::subtract, {model, base});
}

// Arithmetic passes a NaN on in silence, and here the difference of two infinities is one. So each
// NaN is made to divide by zero. A cosine shows any in its tensors, and costs nothing to check.
Expr without_nan(Graph& graph, Expr value) {
  return formula(graph, "x * (1 / (x == x))", {{"x", value}});
}

// 0.1 + 0.2 - 0.3 is zero too.
double weight_sum(const Merge& merge) {
  const double sum = std::accumulate(merge.weights.begin(), merge.weights.end(), 0.0);
  const auto is_far_larger = [&](double weight) { return std::abs(weight) > 1e9 * std::abs(sum); };
  return std::ranges::any_of(merge.weights, is_far_larger) ? 0 : sum;
}

Expr linear(Graph& graph, const Merge& merge) {
  const double divisor = merge.normalize ? weight_sum(merge) : 1;
  if (divisor == 0) reject("the weights add up to zero", "change them, or turn `normalize` off");
  std::vector<Expr> terms;
  terms.reserve(merge.models.size());
  for (size_t i = 0; i < merge.models.size(); ++i)
    terms.push_back(times(graph, merge.models[i], merge.weights[i]));
  return without_nan(graph, times(graph, sum_of(graph, terms), 1 / divisor));
}

Expr slerp(Graph& graph, const Merge& merge) {
  if (merge.models.size() != 2)
    reject(fmt::format("slerp takes two models, not {}", merge.models.size()));
  Variables known = {{"a", merge.models[0]}, {"b", merge.models[1]}};
  const Expr cosine = formula(
      graph, "sum(a * b) / where(norm(a) > 1e-8, norm(a), 1) / where(norm(b) > 1e-8, norm(b), 1)",
      known);
  known["cosine"] = without_nan(graph, cosine);
  // Tensors that are almost parallel span no arc.
  const auto factor = [&](double share) {
    known["share"] = share;
    return formula(
        graph, "where(abs(cosine) > 0.9995, share, sin(share * acos(cosine)) / sin(acos(cosine)))",
        known);
  };
  known["of_a"] = factor(1 - merge.t);
  known["of_b"] = factor(merge.t);
  return formula(graph, "a * of_a + b * of_b", known);
}

Expr model_stock(Graph& graph, const Merge& merge) {
  const auto count = static_cast<double>(merge.models.size());
  if (count < 2) reject("model-stock takes two models or more, beside the base");
  std::vector<Expr> cosines;
  for (size_t i = 0; i < merge.models.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      cosines.push_back(formula(graph, "clamp(sum(a * b) / max(norm(a) * norm(b), 1e-6), -1, 1)",
                                {{"a", change_from(graph, merge.base, merge.models[i])},
                                 {"b", change_from(graph, merge.base, merge.models[j])}}));
    }
  }
  Variables known = {{"n", count}, {"base", merge.base}, {"total", sum_of(graph, merge.models)}};
  known["c"] = without_nan(
      graph, times(graph, sum_of(graph, cosines), 1 / static_cast<double>(cosines.size())));
  known["t"] =
      formula(graph, "where(abs(1 + (n - 1) * c) < 1e-6, 0, n * c / (1 + (n - 1) * c))", known);
  return formula(graph, "total * (t / n) + base * (1 - t)", known);
}

// The change of the model at `place`, with all but `density` of its elements set to zero.
Expr sparse_change(Graph& graph, const Merge& merge, size_t place) {
  const Expr change = change_from(graph, merge.base, merge.models[place]);
  if (merge.density == 1) return change;
  Variables known = {{"x", change}, {"density", merge.density}};
  if (merge.method->sparsifier == Sparsifier::magnitude) {
    const auto count = static_cast<double>(element_count(change->shape));
    known["k"] = std::max<int64_t>(1, static_cast<int64_t>(merge.density * count));
    known["kept"] = formula(graph, "x * (abs(x) >= kth_largest(abs(x), k))", known);
  } else {
    known["chance"] = graph.fill({op::Fill::Uniform{derive_identity(merge.random_key, place)}},
                                 change->shape, DType::float32);
    known["kept"] = formula(graph, "x * (chance < density)", known);
  }
  if (!merge.rescale) return std::get<Expr>(known["kept"]);
  return formula(graph, "kept * where(sum(abs(kept)) < 1e-7, 1, sum(abs(x)) / sum(abs(kept)))",
                 known);
}

// Sums only the changes that have the sign of the sum of all.
Expr elected_sum(Graph& graph, const Merge& merge, const std::vector<Expr>& changes) {
  const Expr sign = formula(graph, "(total >= 0) - 0.5", {{"total", sum_of(graph, changes)}});
  std::vector<Expr> terms;
  std::vector<Expr> weights;
  for (size_t i = 0; i < changes.size(); ++i) {
    const Expr agrees = graph.cast(formula(graph, "x * s > 0", {{"x", changes[i]}, {"s", sign}}),
                                   changes[i]->dtype);
    terms.push_back(graph.elementwise(op::Elementwise::Kind::multiply, {changes[i], agrees}));
    weights.push_back(times(graph, agrees, merge.weights[i]));
  }
  if (!merge.normalize) return sum_of(graph, terms);
  return formula(graph, "total / (weight + (weight == 0))",
                 {{"total", sum_of(graph, terms)}, {"weight", sum_of(graph, weights)}});
}

Expr task_vectors(Graph& graph, const Merge& merge) {
  std::vector<Expr> changes;
  changes.reserve(merge.models.size());
  for (size_t i = 0; i < merge.models.size(); ++i)
    changes.push_back(times(graph, sparse_change(graph, merge, i), merge.weights[i]));
  const bool elects = merge.method->elects_signs;
  const Expr total = elects ? elected_sum(graph, merge, changes) : sum_of(graph, changes);
  const bool divides = !elects && merge.normalize && weight_sum(merge) != 0;
  const double factor = merge.lambda / (divides ? weight_sum(merge) : 1);
  return without_nan(graph, sum_of(graph, {times(graph, total, factor), merge.base}));
}

}  // namespace

std::span<const MergeMethod> merge_methods() {
  static const std::vector<std::string_view> sparse = {"base",   "weights", "normalize",
                                                       "lambda", "density", "rescale"};
  static const std::vector<MergeMethod> table = {
      {.name = "linear",
       .formula = linear,
       .settings = {"weights", "normalize"},
       .normalizes = true},
      {"slerp", slerp, {"t"}},
      {"task-arithmetic", task_vectors, {"base", "weights", "normalize", "lambda"}},
      {.name = "ties",
       .formula = task_vectors,
       .settings = sparse,
       .sparsifier = Sparsifier::magnitude,
       .elects_signs = true,
       .normalizes = true},
      {.name = "dare-linear",
       .formula = task_vectors,
       .settings = sparse,
       .sparsifier = Sparsifier::random,
       .rescales = true},
      {.name = "dare-ties",
       .formula = task_vectors,
       .settings = sparse,
       .sparsifier = Sparsifier::random,
       .elects_signs = true,
       .rescales = true},
      {"model-stock", model_stock, {"base"}},
  };
  return table;
}

}  // namespace regraft
