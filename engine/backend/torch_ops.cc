#include "engine/backend/torch_ops.h"

#include <torch/csrc/stable/ops.h>

#include <array>
#include <optional>
#include <string>
#include <utility>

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

Tensor wrap_array(const JobArray& array, DType dtype, torch::stable::Device device) {
  using torch::headeronly::ScalarType;
  const int64_t width = dtype == DType::float32 ? 4 : 8;
  Shape strides = array.strides;
  for (int64_t& stride : strides) stride /= width;
  if (strides.empty()) {
    strides.assign(array.shape.size(), 1);
    for (size_t axis = strides.size(); axis-- > 1;)
      strides[axis - 1] = strides[axis] * array.shape[axis];
  }
  const ScalarType type = dtype == DType::float32   ? ScalarType::Float
                          : dtype == DType::float64 ? ScalarType::Double
                                                    : ScalarType::Long;
  return torch::stable::from_blob(array.data, array.shape, strides, device, type);
}

// glibc is slow to reuse LibTorch's aligned blocks: left alone, each thread's heap grew by 40 MiB.
void copy_and_free(Tensor result, Tensor& output) {
  thread_local int64_t untrimmed_bytes = 0;
  torch::stable::copy_(output, std::exchange(result, output));
  if (!output.is_cpu()) return;
  untrimmed_bytes += output.numel() * static_cast<int64_t>(output.element_size());
  if (untrimmed_bytes < int64_t{4} << 20) return;
  untrimmed_bytes = 0;
  if (auto* trim = optional_function<int(size_t)>("malloc_trim")) trim(0);
}

void torch_elementwise(op::Elementwise::Kind kind, const std::vector<Tensor>& inputs, Tensor& out) {
  using Kind = op::Elementwise::Kind;
  if (kind == Kind::add || kind == Kind::subtract) {
    // The stable interface passes `alpha` only to this function.
    copy_and_free(torch::stable::subtract(inputs[0], inputs[1], kind == Kind::add ? -1 : 1), out);
  } else if (kind == Kind::power) {
    dispatch("pow", "Tensor_Tensor_out", inputs[0], inputs[1], out);
  } else if (inputs.size() == 2) {
    dispatch(torch_name(kind), "out", inputs[0], inputs[1], out);
  } else {
    dispatch(torch_name(kind), "out", inputs[0], out);
  }
}

void torch_reduce(const op::Reduce& reduce, const Tensor& input, const Tensor& out) {
  const Shape axes(reduce.axes.begin(), reduce.axes.end());
  if (reduce.kind == op::Reduce::Kind::sum) {
    dispatch("sum", "IntList_out", input, std::optional(axes), true, std::nullopt, out);
  } else {
    dispatch(reduce.kind == op::Reduce::Kind::min ? "amin" : "amax", "out", input, axes, true, out);
  }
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

Tensor run_with_torch(const BackendJob& job, torch::stable::Device device) {
  std::vector<Tensor> inputs;
  inputs.reserve(job.inputs.size());
  for (const JobArray& input : job.inputs) inputs.push_back(wrap_array(input, job.dtype, device));
  Tensor out = wrap_array(job.output, job.dtype, device);
  if (const auto* pointwise = std::get_if<op::Elementwise>(job.op)) {
    torch_elementwise(pointwise->kind, inputs, out);
  } else if (const auto* reduce = std::get_if<op::Reduce>(job.op)) {
    torch_reduce(*reduce, inputs[0], out);
  } else if (const auto* resize = std::get_if<op::Interpolate>(job.op)) {
    copy_and_free(
        torch::stable::squeeze(torch_interpolate(*resize, inputs[0], job.output.shape), 0), out);
  } else if (std::holds_alternative<op::View>(*job.op)) {
    torch::stable::copy_(out, inputs[0]);
  } else if (reinterpret_cast<uintptr_t>(job.output.data) % 64 == 0) {
    dispatch("bmm", "out", inputs[0], inputs[1], out);
  } else {
    // LibTorch aligns its own tensors to 64 bytes, and a matmul's rounding may depend on that.
    copy_and_free(torch::stable::matmul(inputs[0], inputs[1]), out);
  }
  return out;
}

}  // namespace regraft
