#include "engine/plan/graph.h"

#include <doctest/doctest.h>

#include <array>

#include "engine/plan/inverse.h"
#include "engine/plan/substitute.h"
#include "engine/plan/trace.h"

namespace regraft {
namespace {

constexpr std::array kSwap = {1, 0};

struct Matrix {
  Graph graph;
  Expr w = graph.read({}, 0, {4, 6}, DType::float32);
  Expr other = graph.read({}, 1, {4, 6}, DType::float32);
};

TEST_CASE_FIXTURE(Matrix, "moves that undo each other fold to the tensor itself") {
  CHECK(graph.permute(graph.permute(w, kSwap), kSwap) == w);
  CHECK(graph.reshape(graph.reshape(w, {24}), {4, 6}) == w);
  CHECK(graph.slice(graph.slice(w, 0, 3, 4, -1), 0, 3, 4, -1) == w);
  CHECK(graph.gather(graph.gather(w, 0, {1, 0, 3, 2}), 0, {1, 0, 3, 2}) == w);
  CHECK(graph.concat({graph.slice(w, 1, 0, 2), graph.slice(w, 1, 2, 4)}, 1) == w);
  CHECK(graph.slice(graph.concat({other, w}, 0), 0, 4, 4) == w);
}

TEST_CASE_FIXTURE(Matrix, "a cast there and back does not fold") {
  CHECK(graph.cast(graph.cast(w, DType::float16), DType::float32) != w);
}

TEST_CASE_FIXTURE(Matrix, "zeros of either sign are different constants") {
  CHECK(graph.constant(0.0, {1}, DType::float32) != graph.constant(-0.0, {1}, DType::float32));
}

TEST_CASE_FIXTURE(Matrix, "substitution folds across the seam") {
  const Expr placeholder = graph.read({0, true}, 0, {6, 4}, DType::float32);
  Substitution substitute(
      graph, [&](Expr node) { return node == placeholder ? graph.permute(w, kSwap) : nullptr; });
  CHECK(substitute(graph.permute(placeholder, kSwap)) == w);
}

TEST_CASE_FIXTURE(Matrix, "an element is traced through a join and a flip") {
  const auto element = trace(graph.concat({other, graph.slice(w, 1, 5, 6, -1)}, 0), {5, 1});
  REQUIRE(element);
  CHECK(element->read == w);
  CHECK(element->index == Shape{1, 4});
}

TEST_CASE_FIXTURE(Matrix, "a read is recoverable only if its parts cover it") {
  const Expr left = graph.slice(w, 1, 0, 3);
  const Expr right = graph.slice(w, 1, 3, 3);
  const Expr top = graph.slice(right, 0, 0, 2);
  CHECK(recoverable_reads({left, top, graph.slice(right, 0, 2, 2)}).contains(w));
  CHECK(recoverable_reads({left, top}).empty());
  const Expr narrowed = graph.cast(w, DType::float16);
  CHECK(recoverable_reads({narrowed}).empty());
  CHECK(wholly_used_reads({narrowed}).contains(w));
  CHECK(recoverable_reads({graph.permute(graph.slice(w, 1, 5, 6, -1), kSwap)}).contains(w));
  CHECK(recoverable_reads({graph.slice(w, 1, 0, 6, 0)}).empty());  // One column, six times.
}

TEST_CASE_FIXTURE(Matrix, "the inverse of a plan, applied to its results, is the source") {
  const std::vector results = {
      graph.reshape(graph.permute(graph.concat({w, other}, 1), kSwap), {48})};
  const ReadMap rebuilt = invert(graph, results, results);
  CHECK(rebuilt.at(w) == w);
  CHECK(rebuilt.at(other) == other);
}

TEST_CASE_FIXTURE(Matrix, "padding does not count as copied") {
  const Expr padded = graph.concat({w, graph.constant(0.0, {12, 6}, DType::float32)}, 0);
  CHECK(share_from(padded, [](const op::Read&) { return true; }) == 0.25);
}

}  // namespace
}  // namespace regraft
