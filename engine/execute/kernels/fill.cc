#include "engine/execute/kernels/fill.h"

#include <algorithm>
#include <cstring>

#include "engine/checkpoint/boxes.h"
#include "engine/core/overloaded.h"
#include "engine/execute/kernels/cast.h"
#include "engine/execute/kernels/random.h"

namespace regraft {
namespace {

template <class Number>
void store_numbers(const Number* numbers, int64_t count, DType dtype, std::byte* out) {
  cast_values(std::is_integral_v<Number> ? DType::int64 : DType::float64,
              reinterpret_cast<const std::byte*>(numbers), dtype, out, count, true);
}

template <class Number>
void fill_constant(Number value, DType dtype, int64_t count, std::byte* out) {
  const int64_t total_bytes = count * size_bytes(dtype);
  if (kind_of(dtype) == DTypeKind::packed) {  // A packed dtype can only be filled with zeros.
    std::memset(out, 0, total_bytes);
    return;
  }
  store_numbers(&value, 1, dtype, out);
  for (int64_t done = size_bytes(dtype); done < total_bytes;) {
    const int64_t step = std::min({done, total_bytes - done, int64_t{8192}});
    std::memcpy(out + done, out, step);
    done += step;
  }
}

// Row r gets a 1 in column r % (rows per group), at the centre of the remaining axes.
void fill_identity(int64_t groups, const Node& node, const Box& box, std::byte* out) {
  fill_constant(int64_t{0}, node.dtype, element_count(box.size), out);
  const Shape strides = dense_strides(box.size, size_bytes(node.dtype));
  Box one{node.shape, Shape(node.shape.size(), 1)};
  for (int64_t& index : one.start) index /= 2;
  for (int64_t row = box.start[0]; row < box.start[0] + box.size[0]; ++row) {
    one.start[0] = row;
    one.start[1] = row % (node.shape[0] / groups);
    if (intersect(one, box)) {
      fill_constant(int64_t{1}, node.dtype, 1, out + offset_within(one, box, strides));
    }
  }
}

template <class Transform>
void fill_random(uint64_t key, const Node& node, const Box& box, std::byte* out,
                 Transform transform) {
  std::array<double, kRandomBlock> block{};
  for_each_run(node.shape, box, [&](int64_t first, int64_t count) {
    for (int64_t done = 0; done < count; done += std::ssize(block)) {
      const auto values = std::span(block).first(std::min(std::ssize(block), count - done));
      draw_uniform(key, first + done, values);
      transform(values);
      store_numbers(values.data(), std::ssize(values), node.dtype, out);
      out += std::ssize(values) * size_bytes(node.dtype);
    }
  });
}

void fill_normal(const op::Fill::Normal& normal, const Node& node, const Box& box, std::byte* out) {
  // Probabilities are finer near 0 than near 1, so a range above the mean is drawn mirrored.
  const double scale = normal.low > normal.mean ? -normal.std : normal.std;
  const double a = normal_probability((normal.low - normal.mean) / scale);
  const double b = normal_probability((normal.high - normal.mean) / scale);
  const double least = std::min(a, b);
  const double most = std::max(a, b);
  fill_random(normal.key, node, box, out, [&](std::span<double> values) {
    for (double& value : values) value = std::min(most, least + (value * (most - least)));
    normal_quantiles(values);
    for (double& value : values)
      value = std::clamp(normal.mean + (scale * value), normal.low, normal.high);
  });
}

void fill_uniform(const op::Fill::Uniform& uniform, const Node& node, const Box& box,
                  std::byte* out) {
  fill_random(uniform.key, node, box, out,
              [low = uniform.low, high = uniform.high](std::span<double> values) {
                for (double& value : values)
                  value = std::clamp((low * (1 - value)) + (high * value), low, high);
              });
}

}  // namespace

void fill_values(const op::Fill& fill, const Node& node, const Box& box, std::byte* out) {
  std::visit(Overloaded{
                 [&](const op::Fill::Constant& constant) {
                   const int64_t count = element_count(box.size);
                   std::visit([&](auto value) { fill_constant(value, node.dtype, count, out); },
                              constant.value);
                 },
                 [&](const op::Fill::Identity& identity) {
                   fill_identity(identity.groups, node, box, out);
                 },
                 [&](const op::Fill::Literal& literal) {
                   std::memcpy(out, &literal.bytes[size_bytes(node.dtype, box.start[0])],
                               size_bytes(node.dtype, box.size[0]));
                 },
                 [&](const op::Fill::Uniform& uniform) { fill_uniform(uniform, node, box, out); },
                 [&](const op::Fill::Normal& normal) { fill_normal(normal, node, box, out); },
             },
             fill.method);
}

}  // namespace regraft
