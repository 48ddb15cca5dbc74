#include "engine/backend/torch_ops.h"

#include <torch/csrc/stable/ops.h>

#include <array>
#include <optional>

namespace regraft {
namespace {

using torch::stable::Tensor;

template <class... Arguments>
Tensor dispatch(const std::string& name, const char* overload, const Arguments&... arguments) {
  std::array<StableIValue, sizeof...(Arguments)> stack{torch::stable::detail::from(arguments)...};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher(("aten::" + name).c_str(), overload, stack.data(), TORCH_ABI_VERSION));
  return torch::stable::detail::to<Tensor>(stack[0]);
}

Tensor torch_elementwise(op::Elementwise::Kind kind, const std::vector<Tensor>& inputs) {
  using Kind = op::Elementwise::Kind;
  if (kind == Kind::power) return dispatch("pow", "Tensor_Tensor", inputs[0], inputs[1]);
  return dispatch(kind == Kind::exp ? "exp" : "log", "", inputs[0]);
}

Tensor torch_reduce(const op::Reduce& reduce, const Tensor& input) {
  const Shape axes(reduce.axes.begin(), reduce.axes.end());
  if (reduce.kind == op::Reduce::Kind::sum) {
    return dispatch("sum", "dim_IntList", input, std::optional(axes), true, std::nullopt);
  }
  return dispatch(reduce.kind == op::Reduce::Kind::min ? "amin" : "amax", "", input, axes, true);
}

Tensor torch_interpolate(const op::Interpolate& op, const Tensor& planes, const Shape& shape) {
  using Mode = op::Interpolate::Mode;
  const Tensor input = torch::stable::unsqueeze(planes, 0);
  const Shape size(shape.begin() + 1, shape.end());
  const std::string rank = std::to_string(op.axes) + "d";
  if (op.mode == Mode::area) return dispatch("adaptive_avg_pool" + rank, "", input, size);
  if (op.mode == Mode::nearest || op.mode == Mode::nearest_exact) {
    const char* name = op.mode == Mode::nearest ? "upsample_nearest" : "_upsample_nearest_exact";
    return dispatch(name + rank, "vec", input, std::optional(size), std::nullopt);
  }
  const std::string name = std::string("upsample_") + std::array{"", "bi", "tri"}[op.axes - 1] +
                           (op.mode == Mode::cubic ? "cubic" : "linear") + rank;
  return dispatch(op.antialias ? "_" + name + "_aa" : name, "vec", input, std::optional(size),
                  op.align_corners, std::nullopt);
}

}  // namespace

Tensor compute_with_torch(const BackendJob& job, const std::vector<Tensor>& inputs) {
  if (const auto* op = std::get_if<op::Elementwise>(job.op)) {
    return torch_elementwise(op->kind, inputs);
  }
  if (const auto* op = std::get_if<op::Reduce>(job.op)) return torch_reduce(*op, inputs[0]);
  if (const auto* op = std::get_if<op::Interpolate>(job.op)) {
    return torch::stable::squeeze(torch_interpolate(*op, inputs[0], job.output.shape), 0);
  }
  return torch::stable::matmul(inputs[0], inputs[1]);
}

void matmul_into(const std::vector<Tensor>& inputs, const Tensor& output) {
  dispatch("bmm", "out", inputs[0], inputs[1], output);
}

}  // namespace regraft
