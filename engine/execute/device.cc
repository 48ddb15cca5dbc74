#include "engine/execute/device.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <optional>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/execute/backend_module.h"
#include "engine/execute/kernels/arithmetic.h"

namespace regraft {
namespace {

constexpr int64_t kMinGpuElements = int64_t{1} << 20;
constexpr int64_t kMinGpuProductDepth = 256;
constexpr int64_t kMinHalvedElements = int64_t{1} << 14;

int gpu_of(int local_rank) {
  const int count = local_rank == 0 ? 0 : cuda_device_count();
  return count == 0 ? local_rank : local_rank % count;
}

std::optional<int> parse_cuda_index(std::string_view name, int local_rank) {
  if (name == "cuda") return gpu_of(local_rank);
  if (!name.starts_with("cuda:")) return std::nullopt;
  int index = 0;
  const char* end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data() + 5, end, index);
  if (parsed.ec != std::errc() || parsed.ptr != end || index < 0) return std::nullopt;
  return index;
}

// Splits a job in two, along an axis that keeps both halves of every array contiguous.
std::optional<std::array<BackendJob, 2>> halve(const BackendJob& job) {
  const Shape& first = job.inputs[0].shape;
  size_t axis = 0;
  while (axis < first.size() && first[axis] == 1) ++axis;
  const bool product = std::holds_alternative<op::Matmul>(*job.op);
  const size_t free_axes = product                                            ? 2
                           : std::holds_alternative<op::Interpolate>(*job.op) ? 1
                                                                              : first.size();
  if (axis >= free_axes || job.output.shape[axis] == 1 ||
      element_count(first) + element_count(job.output.shape) < kMinHalvedElements) {
    return std::nullopt;
  }
  std::array halves{job, job};
  const auto cut = [&](HostArray& low, HostArray& high) {
    low.shape[axis] /= 2;
    high.shape[axis] -= low.shape[axis];
    high.data += element_count(low.shape) * size_bytes(job.dtype);
  };
  cut(halves[0].output, halves[1].output);
  const size_t cut_inputs = product && axis == 1 ? 1 : job.inputs.size();
  for (size_t i = 0; i < cut_inputs; ++i) cut(halves[0].inputs[i], halves[1].inputs[i]);
  return halves;
}

}  // namespace

bool needs_backend(const Node& node) {
  if (const auto* op = std::get_if<op::Elementwise>(&node.op)) return !is_exact(op->kind);
  return is<op::Reduce>(&node) || is<op::Matmul>(&node) || is<op::Interpolate>(&node);
}

bool gains_from_gpu(const Node& node) {
  if (!is_floating(node.dtype) || element_count(node.shape) < kMinGpuElements) return false;
  if (const auto* op = std::get_if<op::Matmul>(&node.op)) {
    return op->left->shape.back() >= kMinGpuProductDepth;
  }
  return is<op::Interpolate>(&node);
}

Devices::Devices(const std::string& choice, bool gpu_gains, Backend* backend, int local_rank)
    : backend_(backend) {
  const std::string name = lower_case(choice);
  if (name == "cpu") return;
  if (name == "auto") {
    automatic_ = true;
    try {
      if (gpu_gains && has_gpu(gpu_of(local_rank))) gpu_ = gpu_of(local_rank);
    } catch (const BadInput&) {
      gpu_ = kCpu;  // A dry run needs no LibTorch. A real run reports its absence later.
    }
    return;
  }
  const std::optional<int> index = parse_cuda_index(name, local_rank);
  if (!index) {
    throw BadInput(fmt::format("there is no device called '{}'", choice),
                   "use auto, cpu, cuda or cuda:N");
  }
  if (!has_gpu(*index)) {
    const int count = cuda_device_count();
    throw BadInput(
        fmt::format("cannot use the device {}: {}", name,
                    *index < count ? "this LibTorch was built without CUDA, or cannot start it"
                                   : "this machine shows " + counted(count, "CUDA device")),
        "use --device cpu, or check nvidia-smi, CUDA_VISIBLE_DEVICES and the build of torch");
  }
  gpu_ = *index;
}

bool Devices::has_gpu(int index) {
  if (backend_ == nullptr && index < cuda_device_count()) backend_ = &load_backend(true);
  return backend_ != nullptr && backend_->has_device(index);
}

std::string Devices::name() const { return uses_gpu() ? fmt::format("cuda:{}", gpu_) : "cpu"; }

void Devices::load() {
  if (backend_ == nullptr) backend_ = &load_backend(false);
}

void Devices::run(const Node& node, const BackendJob& job) const {
  // CUDA has no integer matmul.
  const bool stays = !is_floating(node.dtype) || (automatic_ && !gains_from_gpu(node));
  run_on(stays ? kCpu : gpu_, job);
}

void Devices::run_on(int device, const BackendJob& job) const {
  const BackendResult result = backend_->run(job, device);
  if (result.status == BackendResult::Status::done) return;
  if (device == kCpu || result.status == BackendResult::Status::failed) {
    throw OutsideFailure(fmt::format("LibTorch failed on {}: {}",
                                     device == kCpu ? "the CPU" : name(), result.message),
                         device == kCpu ? "" : "run again, or use --device cpu");
  }
  if (const auto halves = halve(job)) {
    for (const BackendJob& half : *halves) run_on(device, half);
  } else {
    run_on(kCpu, job);
  }
}

}  // namespace regraft
