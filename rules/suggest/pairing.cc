#include "rules/suggest/pairing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/checkpoint/boxes.h"

namespace regraft::suggest {
namespace {

constexpr size_t kMaxPermutedRank = 5;
constexpr int kProbesPerPart = 16;

Shape permuted(const Shape& shape, const std::vector<int>& axes) {
  if (axes.empty()) return shape;
  Shape result;
  for (const int axis : axes) result.push_back(shape[axis]);
  return result;
}

std::optional<Shape> joined_shape(const std::vector<TensorRecord*>& parts,
                                  const std::vector<int>& axes, int dim) {
  Shape joined = permuted(parts[0]->shape, axes);
  for (const TensorRecord* part : std::span(parts).subspan(1)) {
    if (part->shape.size() != joined.size() || part->dtype != parts[0]->dtype) return std::nullopt;
    Shape shape = permuted(part->shape, axes);
    shape[dim] = joined[dim] += shape[dim];
    if (shape != joined) return std::nullopt;
  }
  return joined;
}

// The identity comes first, then TensorFlow's kernel layout to PyTorch's and back, then the rest.
std::vector<std::vector<int>> permutations(size_t rank) {
  std::vector<std::vector<int>> all = {{}};
  if (rank < 2 || rank > kMaxPermutedRank) return all;
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::vector<int> to_torch = axes;
  std::vector<int> from_torch = axes;
  std::ranges::rotate(to_torch, to_torch.end() - 2);
  std::swap(to_torch[0], to_torch[1]);
  for (const int axis : axes) from_torch[to_torch[axis]] = axis;
  all.push_back(to_torch);
  if (from_torch != to_torch) all.push_back(from_torch);
  while (std::ranges::next_permutation(axes).found) {
    if (axes != to_torch && axes != from_torch) all.push_back(axes);
  }
  return all;
}

// The value at an index of the parts, once permuted and joined.
std::optional<double> joined_value(const Model& model, const std::vector<TensorRecord*>& parts,
                                   const std::vector<int>& axes, int dim, Shape index) {
  auto part = parts.begin();
  for (; part + 1 != parts.end(); ++part) {
    const int64_t size = permuted((*part)->shape, axes)[dim];
    if (index[dim] < size) break;
    index[dim] -= size;
  }
  Shape original = index;
  for (size_t i = 0; i < axes.size(); ++i) original[axes[i]] = index[i];
  return model.value_at(**part, std::move(original));
}

bool equal_up_to_cast(double a, double b, DType first, DType second) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return true;
  if (first == second || !is_floating(first) || !is_floating(second)) return false;
  const bool is_coarse = is_float8(first) || is_float8(second);
  return std::abs(a - b) <=
         (is_coarse ? 0x1p-3 * std::abs(a) + 0x1p-9 : 0x1p-7 * std::abs(a) + 1e-7);
}

}  // namespace

bool fits(const Pairing& pairing, const LayoutTransform& transform) {
  const auto& [axes, dim, reshape] = transform;
  const TensorRecord& source = *pairing.sources[0];
  const TensorRecord& target = *pairing.targets[0];
  if (kind_of(source.dtype) != kind_of(target.dtype)) return false;
  if (reshape) return element_count(source.shape) == element_count(target.shape);
  const size_t rank = source.shape.size();
  if (target.shape.size() != rank || (!axes.empty() && axes.size() != rank) ||
      (pairing.is_fusion() && dim >= static_cast<int>(rank))) {
    return false;
  }
  const std::optional<Shape> joined = joined_shape(pairing.sources, axes, dim);
  return joined && joined == joined_shape(pairing.targets, {}, dim);
}

bool merges_or_splits_axes(const Pairing& pairing, const LayoutTransform& transform) {
  const auto without_ones = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  return transform.reshape &&
         without_ones(pairing.sources[0]->shape) != without_ones(pairing.targets[0]->shape);
}

std::vector<LayoutTransform> possible_transforms(const Pairing& pairing) {
  const size_t rank = pairing.sources[0]->shape.size();
  std::vector<LayoutTransform> possible;
  for (const std::vector<int>& axes : permutations(rank)) {
    for (int dim = 0; dim < (pairing.is_fusion() ? static_cast<int>(rank) : 1); ++dim) {
      if (fits(pairing, {axes, dim})) possible.push_back({axes, dim});
    }
  }
  if (possible.empty() && !pairing.is_fusion() && fits(pairing, {.reshape = true})) {
    possible.push_back({.reshape = true});
  }
  return possible;
}

Evidence probe_values(const Model& source, const Model& target, const Pairing& pairing,
                      const LayoutTransform& transform) {
  const auto& [axes, dim, reshape] = transform;
  const Shape shape = *joined_shape(pairing.targets, {}, dim);
  if (element_count(shape) == 0) return Evidence::inconclusive;
  const auto parts = std::ssize(pairing.sources) * std::ssize(pairing.targets);
  std::minstd_rand random;
  std::set<double> seen;
  for (int64_t probe = 0; probe < kProbesPerPart * parts; ++probe) {
    Shape index;
    for (const int64_t size : shape) index.push_back(static_cast<int64_t>(random() % size));
    const std::optional<double> wanted = joined_value(target, pairing.targets, {}, dim, index);
    if (reshape) {
      const int64_t offset = offset_of(index, row_major_strides(shape));
      index = boxes_of_run(pairing.sources[0]->shape, offset, 1)[0].start;
    }
    const std::optional<double> found = joined_value(source, pairing.sources, axes, dim, index);
    if (!wanted || !found) return Evidence::inconclusive;
    if (!equal_up_to_cast(*found, *wanted, pairing.sources[0]->dtype, pairing.targets[0]->dtype)) {
      return Evidence::differ;
    }
    if (!std::isnan(*wanted)) seen.insert(*wanted);
  }
  return seen.size() > 1 ? Evidence::agree : Evidence::inconclusive;
}

}  // namespace regraft::suggest
