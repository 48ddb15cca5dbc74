#pragma once

#include <functional>
#include <memory>
#include <span>

#include "engine/execute/result_cache.h"
#include "engine/execute/scratch.h"
#include "engine/execute/shared_values.h"
#include "engine/execute/strided_array.h"
#include "engine/execute/tiling.h"

namespace regraft {

// Computes tiles for one worker. To evaluate a box of a node, it evaluates the boxes of the node's
// inputs that it needs, each no larger than the tiling allows.
class Evaluator {
 public:
  struct Worker {
    Sources sources;
    const SharedValues& shared;
    const Devices& devices;
    DeviceQueue* gpu;  // Null if the run uses none. Its memory is as large as `scratch`.
    Scratch& scratch;
    Poll poll;  // Called often, and may throw to stop.
  };

  explicit Evaluator(Worker worker) : worker_(std::move(worker)) {}

  // `out` is aligned for the dtype.
  ValueProblems compute_tile(std::shared_ptr<const Tiling> tiling, const Box& tile,
                             const StridedArray& out);

 private:
  // Whether an overflow is real is sometimes known only from a second look at a box.
  struct Recheck {
    int64_t number = 0;            // Zero on the first look. Results are cached under it.
    const bool* chosen = nullptr;  // If set, only these elements of the box count.
  };
  // How far the indices of a TopK have been written, so that the next box goes on from there.
  struct Ranking {
    Expr expr{};
    uint64_t threshold = 0;  // The key of the k-th largest element.
    int64_t ties = 0;        // How many elements with that key are among the k.
    int64_t ties_taken = 0;
    int64_t next_input = 0;
    int64_t next_output = 0;
  };

  // No box may be empty.
  void evaluate(Expr expr, const Box& box, const StridedArray& out);
  void evaluate_dense(Expr expr, const Box& box, std::byte* out);
  void evaluate_cached(Expr expr, const Box& box, const StridedArray& out);
  void dispatch(Expr expr, const Box& box, const StridedArray& out);
  void apply(Expr expr, const Box& box, const StridedArray& out);
  Scratch::Buffer scratch_for(Expr expr, const Shape& size);

  // Layout operations pass `out` on to their inputs, so that a chain of them copies only once.
  void copy_layout(const op::View& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_layout(const op::Reshape& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_layout(const op::Gather& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_layout(const op::Lookup& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_layout(const op::Concat& op, Expr expr, const Box& box, const StridedArray& out);
  void copy_stepped(Expr input, const Box& box, const Shape& steps, const StridedArray& out);
  void gather(Expr input, int axis, std::span<const int64_t> indices, const Box& box,
              const StridedArray& out);

  // The other operations write contiguous values.
  void compute(const op::Read& op, Expr expr, const Box& box, std::byte* out);
  static void compute(const op::Fill& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Cast& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Repack& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::AssertEqual& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::TopK& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Elementwise& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Reduce& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Matmul& op, Expr expr, const Box& box, std::byte* out);
  void compute(const op::Interpolate& op, Expr expr, const Box& box, std::byte* out);
  void rank(const op::TopK& op, Expr expr);
  void select(const op::Elementwise& op, Expr expr, const Box& box, std::byte* out);
  void evaluate_branch(Expr branch, const Box& box, const bool* chosen, std::byte* out);
  ValueProblems recheck(Expr expr, const Box& box, const bool* chosen, std::byte* spare);

  // Arithmetic is written once, in terms of these. On a trip to the GPU, each scratch buffer stands
  // for its twin in the GPU's memory.
  void evaluate_operand(Expr input, const Box& box, std::byte* out);
  void apply_in_place(op::Elementwise::Kind kind, Expr expr, std::byte* values, std::byte* others,
                      int64_t count);
  void run_job(const Op& op, Expr expr, std::vector<JobArray> inputs, JobArray output);
  void copy_result(Expr expr, const Shape& size, const StridedArray& from, const StridedArray& to);
  void record_overflow(Expr expr);

  void make_trip(Expr expr, const Box& box, const StridedArray& out);
  void send_operand(Expr input, const Box& box, std::byte* out);
  std::byte* twin_of(std::byte* address) const;

  Worker worker_;
  ResultCache cache_;
  std::shared_ptr<const Tiling> tiling_;
  ValueProblems findings_;
  Ranking ranking_;
  Recheck recheck_;
  int64_t recheck_count_ = 0;
  bool is_on_gpu_ = false;
  int64_t doubtful_trips_ = 0;  // Those that may have overflowed.
};

// It is cheaper to read through a gap of up to this size than to skip it.
inline constexpr int64_t kShortRunBytes = 2048;

}  // namespace regraft
