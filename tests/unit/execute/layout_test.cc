#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "engine/core/overloaded.h"
#include "engine/execute/evaluator.h"
#include "tests/unit/execute/test_plans.h"

using namespace regraft;
using namespace regraft::testing;

namespace {

// One element, straight from the primitives' definitions.
std::string element_at(const TestPlan& test, Expr expr, Shape index) {
  return std::visit(
      Overloaded{
          [&](const op::Read& op) {
            const int64_t width = size_bytes(expr->dtype);
            const int64_t offset = offset_of(index, test.stored.chunks[op.tensor][0].strides);
            return test.stored.records[op.tensor].file->read_string(offset * width, width);
          },
          [&](const op::View& op) {
            Shape inner(index.size());
            for (size_t i = 0; i < index.size(); ++i) {
              inner[op.axes[i].axis] = op.axes[i].start + (index[i] * op.axes[i].step);
            }
            return element_at(test, op.input, inner);
          },
          [&](const op::Reshape& op) {
            const int64_t flat = offset_of(index, row_major_strides(expr->shape));
            Shape inner = row_major_strides(op.input->shape);
            for (size_t i = 0; i < inner.size(); ++i)
              inner[i] = flat / inner[i] % op.input->shape[i];
            return element_at(test, op.input, inner);
          },
          [&](const op::Gather& op) {
            index[op.axis] = op.indices[index[op.axis]];
            return element_at(test, op.input, index);
          },
          [&](const op::Concat& op) {
            auto input = op.inputs.begin();
            for (; index[op.axis] >= (*input)->shape[op.axis]; ++input) {
              index[op.axis] -= (*input)->shape[op.axis];
            }
            return element_at(test, *input, index);
          },
          [](const auto&) { return std::string(); },
      },
      expr->op);
}

class RandomLayouts {
 public:
  RandomLayouts(TestPlan& test, int seed) : test_(test), graph_(test.graph), random_(seed) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(random_() % count); }

  // Stored in any order of axes, with gaps and repeats.
  Expr stored(const Shape& shape, DType dtype) {
    Shape strides(shape.size());
    int64_t count = 1;
    for (const int axis : below(2) == 0 ? order(shape.size()) : reversed(shape.size())) {
      strides[axis] = below(12) == 0 ? 0 : count + (below(6) == 0 ? below(400) : 0);
      count += (shape[axis] - 1) * strides[axis];
    }
    std::string bytes(count * size_bytes(dtype), '\0');
    for (char& byte : bytes) byte = static_cast<char>(random_());
    return test_.input(memory_input("in", bytes), shape, dtype, strides);
  }

  Shape factors(int64_t count) {
    Shape shape(1 + below(4), 1);
    for (int64_t prime = 2; count > 1; ++prime) {
      for (; count % prime == 0; count /= prime) shape[below(std::ssize(shape))] *= prime;
    }
    return shape;
  }

  Expr step(Expr x) {
    const int axis = static_cast<int>(below(std::ssize(x->shape)));
    const int64_t size = x->shape[axis];
    const bool may_grow = element_count(x->shape) < 1500;
    Shape shape = x->shape;
    switch (below(may_grow ? 8 : 6)) {
      case 0:
      case 1:
        return graph_.permute(x, order(shape.size()));
      case 2:
      case 3:
        return graph_.reshape(x, factors(element_count(shape)));
      case 4: {
        const int64_t stride = 1 + below(3);
        const int64_t start = below(1 + (size / 3));
        const int64_t count = divide_up(size - start, stride);
        return below(2) == 0 ? graph_.slice(x, axis, start, count, stride)
                             : graph_.slice(x, axis, size - 1 - start, count, -stride);
      }
      case 5: {
        std::vector<int64_t> indices(1 + below(size + 1));
        for (int64_t& index : indices) index = below(size);
        return graph_.gather(x, axis, indices);
      }
      case 6:
        shape[axis] = 1 + below(2);
        return graph_.concat({x, stored(shape, x->dtype), x}, axis);
      default:
        shape.insert(shape.begin() + axis, 1);
        x = graph_.reshape(x, shape);
        shape[axis] = 3;
        return graph_.broadcast(x, shape);
    }
  }

 private:
  static std::vector<int> reversed(size_t rank) {
    std::vector<int> axes(rank);
    std::iota(axes.rbegin(), axes.rend(), 0);
    return axes;
  }
  std::vector<int> order(size_t rank) {
    std::vector<int> axes = reversed(rank);
    std::ranges::shuffle(axes, random_);
    return axes;
  }

  TestPlan& test_;
  Graph& graph_;
  std::mt19937 random_;
};

}  // namespace

TEST_CASE("any box of any layout has the right bytes, within the memory that was reckoned") {
  constexpr std::array kWidths{DType::uint8, DType::int16, DType::int32, DType::int64,
                               DType::complex128};
  for (int seed = 0; seed < 400; ++seed) {
    CAPTURE(seed);
    TestPlan test;
    RandomLayouts random(test, seed);
    Expr value =
        random.stored(random.factors(std::array{60, 720, 2048}[seed % 3]), kWidths[seed % 5]);
    for (int64_t steps = random.below(7); steps > 0; --steps) value = random.step(value);

    const std::unique_ptr<Source> source = make_source(test.stored);
    const Source* const sources[] = {source.get()};
    const auto tiling =
        std::make_shared<Tiling>(value, sources, GpuUse::none, int64_t{7} << random.below(10));
    const Expr root = tiling->root;
    Box box = whole_box(root->shape);
    for (size_t axis = 0; axis < box.size.size(); ++axis) {
      if (random.below(3) > 0) continue;
      box.start[axis] = random.below(root->shape[axis]);
      box.size[axis] = 1 + random.below(root->shape[axis] - box.start[axis]);
    }
    std::string expected;
    for_each_piece(box, Shape(box.size.size(), 1),
                   [&](const Box& one) { expected += element_at(test, root, one.start); });

    Scratch scratch(tiling->scratch_bytes);
    const Devices devices(test.options, false);
    const SharedValues shared({});
    std::vector<std::byte> actual(expected.size());
    Evaluator({sources, shared, devices, nullptr, scratch, [] {}})
        .compute_tile(tiling, box, dense_array(actual.data(), box.size, root->dtype));
    CHECK((bytes_of(actual) == expected));
    CHECK_NOTHROW(source->verify([] {}));
    CHECK((test.compute(value, box) == expected));
  }
}

TEST_CASE("a gather that is transposed goes through a shared copy") {
  TestPlan test;
  RandomLayouts random(test, 0);
  std::vector<int64_t> indices(2100);
  for (int64_t& index : indices) index = random.below(2000);
  std::vector<int32_t> values(size_t{1100} * 2000);
  std::iota(values.begin(), values.end(), 0);
  const Expr taken = test.graph.gather(test.input(values, {1100, 2000}, DType::int32), 1, indices);
  const Expr value = test.graph.permute(taken, std::array{1, 0});
  const Schedule schedule(test.plan, {}, std::vector<Part>{{test.output(value)}});
  REQUIRE(schedule.shared.size() == 1);
  REQUIRE(value_bytes(*schedule.shared[0].value) > kSharedMemoryBytes);  // So it is in a file.
  std::vector<int32_t> expected;
  for (const int64_t index : indices) {
    for (int64_t row = 0; row < 1100; ++row) expected.push_back(values[(row * 2000) + index]);
  }
  CHECK((test.compute(value) == bytes_of(expected)));
}

TEST_CASE("a huge transpose is read and written in long runs") {
  TestPlan test;
  Graph& graph = test.graph;
  const Expr matrix = graph.read({}, 0, {1 << 17, 1 << 17}, DType::float32);
  const Expr flat = graph.reshape(graph.permute(matrix, std::array{1, 0}), {int64_t{1} << 34});
  const Schedule schedule(test.plan, {},
                          std::vector<Part>{{test.output(graph.cast(flat, DType::bfloat16))}});
  const Tiling tiling(schedule.passes.at(0).value, {});
  CHECK(std::ranges::min(tiling.tile_size) >= 2048);
  CHECK(tiling.tile_bytes + tiling.scratch_bytes < 20 << 20);
}
