#include <array>
#include <random>

#include "tests/unit/driver/workbench.h"

namespace regraft::testing {
namespace {

// Rules that only move elements. It keeps the shapes, so that each rule fits what came before.
class RandomMoves {
 public:
  explicit RandomMoves(uint32_t seed) : random_(seed) {
    const char* dtype = std::array{"float32", "bfloat16", "int8", "int32"}[below(4)];
    for (int i = 0; i < 3; ++i) {
      Shape shape(1 + below(3));
      for (int64_t& size : shape) size = 2 + below(3);
      description += tensor_line(add(shape), shape, dtype);
    }
    for (int i = 0; i < 8; ++i) add_rule();
  }

  std::string description = "tensors:\n";
  std::string rules = "rules:\n";

 private:
  // The standard fixes the generator's numbers, but not those of its distributions.
  int64_t below(size_t count) { return static_cast<int64_t>(random_() % count); }

  std::string add(const Shape& shape) {
    return tensors_.emplace_back(fmt::format("t{}", name_count_++), shape).first;
  }

  Shape permutation(size_t count) {
    Shape order(count);
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = count; i > 1; --i) std::swap(order[i - 1], order[below(i)]);
    return order;
  }

  void add_rule() {
    const auto chosen = tensors_.begin() + below(tensors_.size());
    const auto [name, shape] = *chosen;
    tensors_.erase(chosen);
    const int64_t dim = below(shape.size());
    if (below(2) == 0 && join(name, shape, dim)) return;
    const bool splits = shape[dim] > 1 && below(3) == 0;
    rules += fmt::format("  - {{match: '^{}$', {}}}\n", name,
                         splits ? split(shape, dim) : move_within(shape, dim));
  }

  // Returns whether another tensor fits this one.
  bool join(const std::string& name, Shape shape, int64_t dim) {
    const auto other = std::ranges::find_if(tensors_, [&](auto tensor) {
      if (tensor.second.size() == shape.size()) tensor.second[dim] = shape[dim];
      return tensor.second == shape;
    });
    if (other == tensors_.end()) return false;
    const auto [other_name, other_shape] = *other;
    tensors_.erase(other);
    const bool stacks = other_shape == shape && below(2) == 0;
    if (stacks) {
      shape.insert(shape.begin() + dim, 2);
    } else {
      shape[dim] += other_shape[dim];
    }
    rules += fmt::format(
        "  - {{match: '^({0}|{1})$', {2}: {{dim: {3}, into: {4}, order: [{0}, {1}]}}}}\n", name,
        other_name, stacks ? "stack" : "concat", dim, add(shape));
    return true;
  }

  std::string split(const Shape& shape, int64_t dim) {
    Shape first = shape;
    Shape second = shape;
    first[dim] = 1 + below(shape[dim] - 1);
    second[dim] -= first[dim];
    const Names names = {add(first), add(second)};
    return fmt::format("split: {{dim: {}, into: {}, sizes: [{}, -1]}}", dim, names, first[dim]);
  }

  std::string move_within(const Shape& shape, int64_t dim) {
    Shape result = shape;
    std::string action;
    switch (below(shape.size() > 1 ? 4 : 3)) {
      case 0:
        action = fmt::format("take: {{dim: {}, indices: {}}}", dim, permutation(shape[dim]));
        break;
      case 1:
        result = {element_count(shape) / shape[dim], shape[dim]};
        action = fmt::format("reshape: {}", result);
        break;
      case 2:
        action = fmt::format("flip: [{}]", dim);
        break;
      default:
        Shape axes = permutation(shape.size());
        if (std::ranges::is_sorted(axes)) std::ranges::reverse(axes);  // Else it is invalid.
        for (size_t i = 0; i < axes.size(); ++i) result[i] = shape[axes[i]];
        action = fmt::format("transpose: {}", axes);
    }
    return fmt::format("rename: {}, {}", add(result), action);
  }

  std::mt19937 random_;
  std::vector<std::pair<std::string, Shape>> tensors_;
  int name_count_ = 0;
};

TEST_CASE("random moves, and then --reverse, give back the source's bits") {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    const RandomMoves moves(seed);
    INFO("seed ", seed, "\n", moves.description, moves.rules);
    Workbench bench;
    bench.write("old.yaml", moves.description);
    bench.write("migrate.yaml", "source: {like: old.yaml}\n" + moves.rules);
    const Contents old = bench.save("old.pt", moves.description);
    CHECK(bench.migrate("migrate.yaml", "old.pt", "new.pt").tensors != old.tensors);

    const Contents back = Workbench::migrate(bench.reversal("migrate.yaml", "new.pt", "back.pt"));
    CHECK(back.tensors == old.tensors);
    CHECK(back.order == old.order);
  }
}

}  // namespace
}  // namespace regraft::testing
