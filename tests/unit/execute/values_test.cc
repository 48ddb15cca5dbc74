#include <doctest/doctest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "engine/core/errors.h"
#include "engine/execute/kernels/fill.h"
#include "engine/execute/kernels/random.h"
#include "tests/unit/execute/test_plans.h"

using namespace regraft;
using namespace regraft::testing;
using Pointwise = op::Elementwise::Kind;

namespace {

Expr floats(TestPlan& test, const std::vector<float>& values) {
  return test.input(values, {std::ssize(values)}, DType::float32);
}

Expr integers(TestPlan& test, const std::vector<int64_t>& values) {
  return test.input(values, {std::ssize(values)}, DType::int64);
}

Expr normal_noise(TestPlan& test, const Shape& shape) {
  return test.graph.fill({op::Fill::Normal{7, 0, 1, -INFINITY, INFINITY}}, shape, DType::float32);
}

}  // namespace

TEST_CASE("Philox gives its authors' known answer") {
  CHECK(philox(0, 0) == std::array<uint32_t, 4>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
}

TEST_CASE("normal quantiles invert the distribution, far into the tail") {
  for (int step = 0; step < 92; ++step) {
    const double x = -30 + (0.37 * step);
    CHECK(normal_quantile(std::erfc(-x / std::sqrt(2)) / 2) == doctest::Approx(x).epsilon(1e-11));
  }
}

TEST_CASE("a random value depends on its position, not on the box that it was made in") {
  TestPlan test;
  const Expr noise = normal_noise(test, {5, 7});
  const std::string whole = test.compute(noise);
  std::vector<std::byte> part(16);
  fill_values(std::get<op::Fill>(noise->op), *noise, {{1, 2}, {2, 2}}, part.data());
  CHECK(bytes_of(part) == whole.substr(4 * 9, 8) + whole.substr(4 * 16, 8));
}

TEST_CASE("only a finite value that is lost is an overflow") {
  TestPlan test;
  Graph& graph = test.graph;
  const auto sum = [&](Expr x) { return graph.reduce(op::Reduce::Kind::sum, x, {0}); };
  const auto apply = [&](Pointwise kind, const std::vector<float>& a) {
    return test.finding(graph.elementwise(kind, {floats(test, a)}));
  };
  CHECK(apply(Pointwise::sqrt, {NAN, INFINITY, 4}) == "");
  CHECK(apply(Pointwise::sqrt, {NAN, -4}) == "overflow");
  CHECK(apply(Pointwise::exp, {NAN, INFINITY, 4}) == "");
  CHECK(apply(Pointwise::exp, {NAN, 100}) == "overflow");
  CHECK(test.finding(sum(floats(test, {INFINITY, 1}))) == "");
  CHECK(test.finding(sum(floats(test, {3e38, 3e38}))) == "overflow");
  CHECK(test.finding(sum(integers(test, {INT64_MAX - 1, 1}))) == "");
  CHECK(test.finding(sum(integers(test, {INT64_MAX, 1}))) == "overflow");
  CHECK(test.finding(graph.elementwise(Pointwise::abs, {integers(test, {INT64_MIN})})) ==
        "overflow");
  const Expr three = integers(test, {3});
  CHECK(test.compute(graph.elementwise(Pointwise::power, {three, integers(test, {39})})) ==
        bytes_of<int64_t>({4052555153018976267}));
  CHECK(test.diagnostics.empty());
  CHECK(test.finding(graph.elementwise(Pointwise::power, {three, integers(test, {40})})) ==
        "overflow");
}

TEST_CASE("underflow is over one in a hundred of the values that were not zero") {
  TestPlan test;
  std::vector<float> values(1000, 0);
  std::fill_n(values.begin(), 99, 1);
  values.back() = 1e-9;
  CHECK(test.finding(test.graph.cast(floats(test, values), DType::float16)) == "");
  values.front() = 0;
  CHECK(test.finding(test.graph.cast(floats(test, values), DType::float16)) == "underflow");
}

TEST_CASE("equality is of bits") {
  TestPlan test;
  const auto compare = [&](float a, float b) {
    return test.finding(test.graph.assert_equal({floats(test, {a}), floats(test, {b})}));
  };
  CHECK(compare(NAN, NAN) == "");
  CHECK(compare(0.0, -0.0) == "not-equal");
}

TEST_CASE("a value that is used twice at each of sixty steps is computed once") {
  TestPlan test;
  Expr x = floats(test, {1});
  for (int i = 0; i < 60; ++i) x = test.graph.elementwise(Pointwise::add, {x, x});
  CHECK(test.compute(x) == bytes_of<float>({0x1p60}));
}

TEST_CASE("sums and products have the same bits whatever the threads or the cap") {
  TestPlan test;
  Graph& graph = test.graph;
  const Expr product = graph.matmul(normal_noise(test, {1100, 16}), normal_noise(test, {16, 2000}));
  const Expr sums =
      graph.broadcast(graph.reduce(op::Reduce::Kind::sum, product, {0}), product->shape);
  const Expr value = graph.elementwise(Pointwise::add, {product, sums});
  const std::string first = test.compute(value);
  test.options.threads = 1;
  test.options.max_memory_bytes = test.resources.memory_bytes / 2;
  CHECK((test.compute(value) == first));
  test.options.max_memory_bytes = 1 << 20;
  CHECK_THROWS_WITH_AS(test.compute(value), doctest::Contains("MiB of memory"), BadInput);
}

TEST_CASE("a value of a whole tensor has one pass, however many tensors use it") {
  TestPlan test;
  Graph& graph = test.graph;
  const Expr x = normal_noise(test, {2048, 2048});
  const Expr sum = graph.broadcast(graph.reduce(op::Reduce::Kind::sum, x, {0, 1}), x->shape);
  const std::vector<Part> parts = {{test.output(graph.elementwise(Pointwise::divide, {x, sum}))},
                                   {test.output(graph.elementwise(Pointwise::add, {x, sum}))}};
  const Schedule schedule(test.plan, {}, parts);
  REQUIRE(schedule.shared.size() == 1);
  CHECK(schedule.shared[0].readers == 2);
  CHECK(schedule.passes.size() == 3);
}

TEST_CASE("ranking agrees with a stable sort, for any box of the indices") {
  std::mt19937 random(1);
  for (const int64_t count : {1, 7, 300, 300'000}) {
    TestPlan test;
    std::vector<float> scores(count);
    for (float& score : scores) score = (static_cast<float>(random() % 201) - 100) / 8;
    scores[random() % count] = -0.0F;
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return scores[i]; });
    order.resize(1 + (random() % count));
    const int64_t k = std::ssize(order);
    const Expr x = floats(test, scores);
    CHECK(test.compute(test.graph.top_k(x, k, false)) ==
          bytes_of<float>({scores[order.back()] + 0.0F}));
    std::ranges::sort(order);
    const Expr indices = test.graph.top_k(x, k, true);
    CHECK((test.compute(indices) == bytes_of(order)));
    CHECK(
        (test.compute(indices, Box{{k / 2}, {k - (k / 2)}}) == bytes_of(order).substr(k / 2 * 8)));
  }
}

TEST_CASE("an overflow counts only in the elements that a select takes") {
  TestPlan test;
  Graph& graph = test.graph;
  const auto finding = [&](const std::vector<uint8_t>& takes_log) {
    const Expr x = floats(test, {-1, 2});
    const Expr log = graph.elementwise(Pointwise::log, {x});
    return test.finding(
        graph.elementwise(Pointwise::select, {test.input(takes_log, {2}, DType::boolean), log, x}));
  };
  CHECK(finding({0, 1}) == "");
  CHECK(finding({1, 0}) == "overflow");
}

TEST_CASE("damage is found whether a record is read whole, in part or twice") {
  TestPlan test;
  const Expr x = floats(test, {1, 2, 3, 4});
  test.stored.records[0].checksum ^= 1;
  for (const Expr value : {x, test.graph.slice(x, 0, 0, 2), test.graph.concat({x, x}, 0)}) {
    CHECK_THROWS_WITH_AS(test.compute(value), doctest::Contains("in is damaged: w"), BadInput);
  }
}
