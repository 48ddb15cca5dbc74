#pragma once

#include <functional>
#include <memory>
#include <span>

#include "engine/execute/device.h"
#include "engine/execute/result_cache.h"
#include "engine/execute/scratch.h"
#include "engine/execute/strided_array.h"
#include "engine/execute/tiling.h"

namespace regraft {

// Computes tiles for one worker. To evaluate a box of a node, it evaluates the boxes of the node's
// inputs that it needs, each no larger than the tiling allows.
class Evaluator {
 public:
  // `poll` is called often, and may throw to stop.
  Evaluator(std::span<const Source* const> sources, const Devices& devices, Scratch& scratch,
            std::function<void()> poll)
      : sources_(sources), devices_(devices), scratch_(scratch), poll_(std::move(poll)) {}

  // `out` is dense, and aligned for the dtype.
  ValueProblems compute_tile(std::shared_ptr<const Tiling> tiling, const Box& tile, std::byte* out);

 private:
  // No box may be empty.
  void evaluate(Expr expr, const Box& box, const StridedArray& out);
  void evaluate_dense(Expr expr, const Box& box, std::byte* out);
  void evaluate_cached(Expr expr, const Box& box, const StridedArray& out);
  void dispatch(Expr expr, const Box& box, const StridedArray& out);
  Scratch::Buffer scratch_for(Expr expr, const Shape& size);

  // Layout operations pass `out` on to their inputs, so that a chain of them copies only once.
  void copy_layout(const op::View& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_layout(const op::Reshape& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_layout(const op::Gather& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_layout(const op::Concat& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_stepped(Expr input, const Box& box, const Shape& steps, const StridedArray& out);

  // The other operations write contiguous values.
  void compute(const op::Read& op, Expr expr, const Box& box, std::byte* out);
  static void compute(const op::Fill& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Cast& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::AssertEqual& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Elementwise& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Reduce& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Matmul& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Interpolate& op, Expr expr, const Box& box, std::byte* out);
  void apply_in_place(op::Elementwise::Kind kind, Expr expr, std::byte* values,
                      const std::byte* others, int64_t count);
  void run_job(Expr expr, std::vector<HostArray> inputs, HostArray output);
  void record_overflow(Expr expr);

  std::span<const Source* const> sources_;
  const Devices& devices_;
  Scratch& scratch_;
  std::function<void()> poll_;
  ResultCache cache_;
  std::shared_ptr<const Tiling> tiling_;
  ValueProblems findings_;
};

// It is cheaper to read through a gap of up to this size than to skip it.
inline constexpr int64_t kShortRunBytes = 2048;

}  // namespace regraft
