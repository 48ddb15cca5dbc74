#include "engine/checkpoint/strided_copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/checkpoint/boxes.h"

namespace regraft {
namespace {

struct CopyAxis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

// The two innermost loops of a copy. `columns` is the axis on which the destination is densest.
struct Plane {
  CopyAxis rows;
  CopyAxis columns;
  int64_t unit_bytes = 0;
};

template <int64_t kUnitBytes>  // Zero means that plane.unit_bytes gives the size.
void copy_plane(const Plane plane, const std::byte* from, std::byte* to) {
  // Copy in strips, so that a transposed source's cache lines are still there for the next row.
  const int64_t strip = std::abs(plane.rows.from) < std::abs(plane.columns.from) ? 32 : INT32_MAX;
  for (int64_t first = 0; first < plane.columns.size; first += strip) {
    const int64_t last = std::min(plane.columns.size, first + strip);
    for (int64_t row = 0; row < plane.rows.size; ++row) {
      for (int64_t column = first; column < last; ++column) {
        std::memcpy(to + (row * plane.rows.to) + (column * plane.columns.to),
                    from + (row * plane.rows.from) + (column * plane.columns.from),
                    kUnitBytes == 0 ? plane.unit_bytes : kUnitBytes);
      }
    }
  }
}

template <class Vector, size_t... kLane>
void interleave(Vector a, Vector b, Vector& low, Vector& high, std::index_sequence<kLane...>) {
  constexpr size_t kLanes = sizeof...(kLane);
  low = __builtin_shufflevector(a, b, ((kLane / 2) + (kLane % 2 * kLanes))...);
  high = __builtin_shufflevector(a, b, ((kLanes / 2) + (kLane / 2) + (kLane % 2 * kLanes))...);
}

// Transposes a square of 16 bytes a side in registers, by repeated perfect shuffles.
template <class T>
void transpose_square(const std::byte* from, int64_t from_pitch, std::byte* to, int64_t to_pitch) {
  using Vector [[gnu::vector_size(16)]] = T;
  constexpr int kLanes = 16 / sizeof(T);
  Vector rows[kLanes];
  Vector mixed[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) std::memcpy(&rows[i], from + (i * from_pitch), 16);
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; i += 2) {
      interleave(rows[i / 2], rows[(i + kLanes) / 2], mixed[i], mixed[i + 1],
                 std::make_index_sequence<kLanes>());
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) std::memcpy(to + (i * to_pitch), &rows[i], 16);
}

// Transposes through a small tile, so that both sides are accessed in whole cache lines. Without
// it, the usual power-of-two strides would evict each line between its uses.
template <class T>
void transpose_plane(const Plane plane, const std::byte* from, std::byte* to) {
  constexpr int64_t kUnit = sizeof(T);
  constexpr int64_t kLanes = 16 / kUnit;
  constexpr int64_t kPitch = 256;
  constexpr int64_t kTileRows = 64;
  const int64_t rows = plane.rows.size / kLanes * kLanes;
  const int64_t columns = plane.columns.size / kLanes * kLanes;
  alignas(64) std::array<std::byte, kTileRows * kPitch> tile;
  for (int64_t row = 0; row < rows; row += kTileRows) {
    const int64_t height = std::min(kTileRows, rows - row);
    for (int64_t column = 0; column < columns; column += kPitch / kUnit) {
      const int64_t width = std::min(kPitch / kUnit, columns - column);
      // The destination's lines lie too far apart for the processor to foresee them.
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width * kUnit; x += 64)
          __builtin_prefetch(to + ((row + y) * plane.rows.to) + (column * kUnit) + x, 1, 2);
      }
      for (int64_t x = 0; x < width; x += kLanes) {
        for (int64_t y = 0; y < height; y += kLanes) {
          transpose_square<T>(from + ((column + x) * plane.columns.from) + ((row + y) * kUnit),
                              plane.columns.from, &tile[(y * kPitch) + (x * kUnit)], kPitch);
        }
      }
      for (int64_t y = 0; y < height; ++y) {
        std::byte* line = to + ((row + y) * plane.rows.to) + (column * kUnit);
        for (int64_t x = 0; x < width * kUnit; x += 16) {
          std::memcpy(line + x, &tile[(y * kPitch) + x], 16);
        }
      }
    }
  }
  if (Plane rest = plane; columns < plane.columns.size) {
    rest.columns.size -= columns;
    copy_plane<kUnit>(rest, from + (columns * plane.columns.from), to + (columns * kUnit));
  }
  if (Plane rest = plane; rows < plane.rows.size) {
    rest.rows.size -= rows;
    rest.columns.size = columns;
    copy_plane<kUnit>(rest, from + (rows * kUnit), to + (rows * plane.rows.to));
  }
}

// Each row repeats one value.
void fill_plane(const Plane plane, const std::byte* from, std::byte* to) {
  for (int64_t row = 0; row < plane.rows.size; ++row) {
    uint32_t value = 0;
    std::memcpy(&value, from + (row * plane.rows.from), 4);
    for (int64_t column = 0; column < plane.columns.size; ++column)
      std::memcpy(to + (row * plane.rows.to) + (4 * column), &value, 4);
  }
}

auto plane_copier(const Plane& plane) {
  if (plane.unit_bytes == 4 && plane.columns.from == 0 && plane.columns.to == 4) return &fill_plane;
  const bool transposed =
      plane.rows.from == plane.unit_bytes && plane.columns.to == plane.unit_bytes;
  switch (plane.unit_bytes) {
    case 1:
      return transposed ? transpose_plane<uint8_t> : copy_plane<1>;
    case 2:
      return transposed ? transpose_plane<uint16_t> : copy_plane<2>;
    case 4:
      return transposed ? transpose_plane<uint32_t> : copy_plane<4>;
    case 8:
      return transposed ? transpose_plane<uint64_t> : copy_plane<8>;
    default:
      return &copy_plane<0>;
  }
}

// Merges contiguous axes, and sorts them so that the destination's smallest stride comes last.
std::vector<CopyAxis> merged_axes(const Shape& size, const Shape& from, const Shape& to) {
  std::vector<CopyAxis> axes;
  for (size_t i = 0; i < size.size(); ++i) {
    if (size[i] != 1) axes.push_back({size[i], from[i], to[i]});
  }
  std::ranges::sort(axes, std::greater(), [](const CopyAxis& axis) { return std::abs(axis.to); });
  std::vector<CopyAxis> merged;
  for (CopyAxis axis : axes) {
    if (!merged.empty() && merged.back().from == axis.size * axis.from &&
        merged.back().to == axis.size * axis.to) {
      axis.size *= merged.back().size;
      merged.pop_back();
    }
    merged.push_back(axis);
  }
  return merged;
}

}  // namespace

void strided_copy(const Shape& size, int64_t element_bytes, const std::byte* from,
                  const Shape& from_strides, std::byte* to, const Shape& to_strides) {
  if (element_count(size) == 0) return;
  std::vector<CopyAxis> axes = merged_axes(size, from_strides, to_strides);
  Plane plane{.unit_bytes = element_bytes};
  if (!axes.empty() && axes.back().from == element_bytes && axes.back().to == element_bytes) {
    plane.unit_bytes *= axes.back().size;
    axes.pop_back();
  }
  if (!axes.empty()) {
    plane.columns = axes.back();
    axes.pop_back();
  }
  if (!axes.empty()) {
    const auto densest = std::ranges::min_element(
        axes, {}, [](const CopyAxis& axis) { return std::abs(axis.from); });
    plane.rows = *densest;
    axes.erase(densest);
  }
  Shape outer;
  Shape outer_from;
  Shape outer_to;
  for (const CopyAxis& axis : axes) {
    outer.push_back(axis.size);
    outer_from.push_back(axis.from);
    outer_to.push_back(axis.to);
  }
  const auto copy = plane_copier(plane);
  for_each_offset(outer, outer_from, outer_to,
                  [&](int64_t a, int64_t b) { copy(plane, from + a, to + b); });
}

}  // namespace regraft
