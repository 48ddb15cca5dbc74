#include "engine/plan/regions.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace regraft {
namespace {

void add_range(IndexRanges& index_ranges, int64_t start, int64_t end) {
  if (!index_ranges.empty() && index_ranges.back().second >= start) {
    index_ranges.back().second = std::max(index_ranges.back().second, end);
  } else {
    index_ranges.emplace_back(start, end);
  }
}

// The regions must agree on every other axis.
Region join_regions(Graph* graph, std::vector<Region> regions, int axis) {
  if (regions.size() == 1) return std::move(regions.front());
  std::ranges::stable_sort(regions, {},
                           [&](const Region& region) { return region.axes[axis].front(); });
  IndexRanges index_ranges;
  std::vector<Expr> values;
  for (const Region& region : regions) {
    index_ranges.insert(index_ranges.end(), region.axes[axis].begin(), region.axes[axis].end());
    values.push_back(region.value);
  }
  Region joined{regions.front().axes, graph ? graph->concat(values, axis) : nullptr};
  const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
  if (graph && std::ranges::adjacent_find(index_ranges, overlap) != index_ranges.end()) {
    std::vector<int64_t> indices;
    for (const auto& [start, end] : index_ranges) {
      for (int64_t index = start; index < end; ++index) indices.push_back(index);
    }
    return region_at(graph, std::move(joined), axis, indices);
  }
  std::ranges::sort(index_ranges);
  joined.axes[axis].clear();
  for (const auto& [start, end] : index_ranges) add_range(joined.axes[axis], start, end);
  return joined;
}

}  // namespace

Region whole_region(const Shape& shape, Expr value) {
  Region region{.value = value};
  region.axes.reserve(shape.size());
  for (const int64_t size : shape) region.axes.push_back({{0, size}});
  return region;
}

bool is_whole(const Region& region, const Shape& shape) {
  return std::ranges::equal(region.axes, shape, [](const IndexRanges& index_ranges, int64_t size) {
    return index_ranges.front().first == 0 && index_ranges.front().second == size;
  });
}

Region region_at(Graph* graph, Region region, int axis, const std::vector<int64_t>& indices) {
  std::vector<int64_t> positions(indices.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::ranges::stable_sort(positions, {}, [&](int64_t position) { return indices[position]; });
  std::vector<int64_t> counts;  // How often each distinct index occurs.
  region.axes[axis].clear();
  for (size_t i = 0; i < positions.size(); ++i) {
    const int64_t index = indices[positions[i]];
    if (i == 0 || indices[positions[i - 1]] != index) counts.push_back(0);
    ++counts.back();
    add_range(region.axes[axis], index, index + 1);
  }
  if (!graph) return region;
  region.value = graph->gather(region.value, axis, std::move(positions));
  // An assertion checks only the elements read from it, so halve the repeats until one is left.
  while (region.value->shape[axis] > std::ssize(counts)) {
    std::vector<int64_t> front;
    std::vector<int64_t> back;
    int64_t start = 0;
    for (int64_t& count : counts) {
      const int64_t half = (count + 1) / 2;
      for (int64_t i = 0; i < half; ++i) {
        front.push_back(start + i);
        back.push_back(start + count - half + i);
      }
      start += std::exchange(count, half);
    }
    region.value = graph->assert_equal({graph->gather(region.value, axis, std::move(front)),
                                        graph->gather(region.value, axis, std::move(back))});
  }
  return region;
}

std::optional<Region> clip_region(Graph* graph, const Region& region, int axis, int64_t start,
                                  int64_t end) {
  IndexRanges inside;
  int64_t before = 0;
  int64_t count = 0;
  for (const auto& [first, last] : region.axes[axis]) {
    before += std::clamp(start, first, last) - first;
    if (last <= start || first >= end) continue;
    inside.emplace_back(std::max(first, start) - start, std::min(last, end) - start);
    count += inside.back().second - inside.back().first;
  }
  if (inside.empty()) return std::nullopt;
  Region part{region.axes, graph ? graph->slice(region.value, axis, before, count) : nullptr};
  part.axes[axis] = std::move(inside);
  return part;
}

std::vector<Region> merge_regions(Graph* graph, std::vector<Region> regions, const Shape& shape) {
  const auto has_other_dtype = [&](const Region& region) {
    return region.value->dtype != regions[0].value->dtype;
  };
  if (graph && std::ranges::any_of(regions, has_other_dtype)) return {};
  const int rank = static_cast<int>(shape.size());
  for (int axis = 0, axes_without_merge = 0; regions.size() > 1; axis = (axis + 1) % rank) {
    std::vector<Expr> wholes;
    for (const Region& region : regions) {
      if (is_whole(region, shape)) wholes.push_back(region.value);
    }
    if (!wholes.empty())
      return {whole_region(shape, graph ? graph->assert_equal(wholes) : nullptr)};
    if (axes_without_merge == rank) break;
    std::map<std::vector<IndexRanges>, std::vector<Region>> rows;
    for (Region& region : regions) {
      std::vector<IndexRanges> others = region.axes;
      others[axis].clear();
      rows[std::move(others)].push_back(std::move(region));
    }
    axes_without_merge = rows.size() == regions.size() ? axes_without_merge + 1 : 0;
    regions.clear();
    for (auto& [others, row] : rows) regions.push_back(join_regions(graph, std::move(row), axis));
  }
  return regions;
}

}  // namespace regraft
