#include "engine/compare/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "engine/checkpoint/boxes.h"
#include "engine/compare/elements.h"

namespace regraft {
namespace {

constexpr int64_t kPieceElements = 1 << 20;
constexpr int64_t kBatchElements = 1 << 11;  // Small enough to stay in the CPU's cache.

bool is_complex(DType dtype) { return kind_of(dtype) == DTypeKind::complex; }
bool is_packed(DType dtype) { return kind_of(dtype) == DTypeKind::packed; }

bool values_are_comparable(const TensorInfo& a, const TensorInfo& b) {
  if (a.shape != b.shape) return false;
  return a.dtype == b.dtype ||
         (!is_packed(a.dtype) && !is_packed(b.dtype) && is_complex(a.dtype) == is_complex(b.dtype));
}

// Zero between NaNs and between equal infinities, and infinite if just one side is finite.
template <class Number>
Number absolute_error(Number a, Number b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a) || std::isnan(b) ? INFINITY : std::abs(a - b);
}

class ValueComparer {
 public:
  ValueComparer(const Source& a, const Source& b, const CompareOptions& options,
                int64_t total_bytes)
      : a_(a), b_(b), options_(options), total_bytes_(total_bytes) {}

  ValueDifference compare(TensorId in_a, TensorId in_b) {
    const TensorInfo& info = a_.checkpoint().tensors[in_a];
    const Shape shape = info.as_stored().shape;
    // Blocks are compared as bytes.
    const DType dtype_a = is_block_type(info.dtype) ? DType::bits8 : info.dtype;
    const DType dtype_b =
        is_block_type(info.dtype) ? DType::bits8 : b_.checkpoint().tensors[in_b].dtype;
    ValueDifference found;
    if (!is_packed(dtype_a)) found.max_absolute = found.max_relative = 0;
    if (element_count(shape) == 0) return found;

    for_each_piece(whole_box(shape), band_size(shape, kPieceElements), [&](const Box& box) {
      const int64_t count = element_count(box.size);
      bytes_a_.resize(count * size_bytes(dtype_a));
      bytes_b_.resize(count * size_bytes(dtype_b));
      a_.read(in_a, box, bytes_a_.data());
      b_.read(in_b, box, bytes_b_.data());
      if (dtype_a != dtype_b ||
          std::memcmp(bytes_a_.data(), bytes_b_.data(), bytes_a_.size()) != 0) {
        measure_piece(dtype_a, dtype_b, count, found);
      }
      done_bytes_ += std::ssize(bytes_a_);
      poll();
    });
    return found;
  }

  void poll() const {
    if (options_.progress) options_.progress(done_bytes_, total_bytes_);
  }

 private:
  void measure_piece(DType dtype_a, DType dtype_b, int64_t count, ValueDifference& found) const {
    const auto is_64_bit_integer = [](DType dtype) {
      return is_integer(dtype) && size_bytes(dtype) == 8;
    };
    if (is_packed(dtype_a)) {
      const int64_t width = size_bytes(dtype_a);
      for (int64_t i = 0; i < count; ++i) {
        if (std::memcmp(&bytes_a_[i * width], &bytes_b_[i * width], width) != 0) ++found.elements;
      }
    } else if (is_64_bit_integer(dtype_a) || is_64_bit_integer(dtype_b)) {
      measure_as<long double>(dtype_a, dtype_b, count, found);
    } else {
      measure_as<double>(dtype_a, dtype_b, count, found);
    }
  }

  template <class Number>
  void measure_as(DType dtype_a, DType dtype_b, int64_t count, ValueDifference& found) const {
    const size_t parts = is_complex(dtype_a) ? 2 : 1;
    std::vector<Number> a;
    std::vector<Number> b;
    for (int64_t start = 0; start < count; start += kBatchElements) {
      a.resize(std::min(count - start, kBatchElements) * parts);
      b.resize(a.size());
      widen_elements<Number>(dtype_a, &bytes_a_[start * size_bytes(dtype_a)], a);
      widen_elements<Number>(dtype_b, &bytes_b_[start * size_bytes(dtype_b)], b);
      for (size_t i = 0; i < a.size(); i += parts) {
        Number error = absolute_error(a[i], b[i]);
        if (parts == 2) error = std::hypot(error, absolute_error(a[i + 1], b[i + 1]));
        if (error == 0) continue;
        Number size = parts == 2 ? std::hypot(b[i], b[i + 1]) : std::abs(b[i]);
        if (!std::isfinite(size)) size = 0;
        if (error > options_.atol + options_.rtol * size) ++found.elements;
        found.max_absolute = std::max(*found.max_absolute, static_cast<double>(error));
        found.max_relative = std::max(*found.max_relative, static_cast<double>(error / size));
      }
    }
  }

  const Source& a_;
  const Source& b_;
  const CompareOptions& options_;
  int64_t total_bytes_;
  int64_t done_bytes_ = 0;
  std::vector<std::byte> bytes_a_;
  std::vector<std::byte> bytes_b_;
};

CheckpointRow checkpoint_row(std::string role, WeightsView side) {
  const Checkpoint& checkpoint = side.source.checkpoint();
  CheckpointRow row{std::move(role), checkpoint.path.string(), checkpoint.format,
                    side.weights.entry};
  if (row.entry == "/") row.entry.clear();
  for (const Weight& weight : side.weights.items) {
    if (!weight.tensor) continue;
    const TensorInfo& info = checkpoint.tensors[*weight.tensor];
    ++row.tensors;
    row.elements += element_count(info.shape);
    row.size_bytes += info.size_bytes();
  }
  return row;
}

}  // namespace

Comparison compare_weights(WeightsView a, WeightsView b, const CompareOptions& options) {
  const Checkpoint& first = a.source.checkpoint();
  const Checkpoint& second = b.source.checkpoint();
  Comparison comparison{.checkpoints = {checkpoint_row("a", a), checkpoint_row("b", b)},
                        .compared_values = first.has_data && second.has_data};
  std::unordered_map<std::string_view, TensorId> unmatched;
  for (const Weight& weight : b.weights.items) {
    if (weight.tensor) unmatched.emplace(weight.name, *weight.tensor);
  }

  ValueComparer values(a.source, b.source, options, comparison.checkpoints[0].size_bytes);
  for (const Weight& weight : a.weights.items) {
    if (!weight.tensor) continue;
    Difference found{.name = weight.name, .a = first.tensors[*weight.tensor]};
    if (const auto match = unmatched.extract(weight.name)) {
      found.b = second.tensors[match.mapped()];
      if (comparison.compared_values && values_are_comparable(*found.a, *found.b)) {
        found.values = values.compare(*weight.tensor, match.mapped());
      }
    }
    if (found.b && found.a->shape == found.b->shape &&
        dtypes_agree(found.a->dtype, found.b->dtype) &&
        (!found.values || found.values->elements == 0)) {
      ++comparison.same;
    } else {
      comparison.differences.push_back(std::move(found));
    }
  }
  for (const Weight& weight : b.weights.items) {
    if (!unmatched.contains(weight.name)) continue;
    comparison.differences.push_back({.name = weight.name, .b = second.tensors[*weight.tensor]});
  }
  if (comparison.compared_values) {
    a.source.verify([&] { values.poll(); });
    b.source.verify([&] { values.poll(); });
  }
  return comparison;
}

}  // namespace regraft
