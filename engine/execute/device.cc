#include "engine/execute/device.h"

#include <fmt/format.h>

#include <charconv>
#include <climits>
#include <cmath>
#include <optional>

#include "engine/core/errors.h"
#include "engine/core/text.h"
#include "engine/execute/backend_module.h"
#include "engine/execute/kernels/arithmetic.h"
#include "engine/execute/workers.h"

namespace regraft {
namespace {

constexpr int64_t kMinGpuElements = int64_t{1} << 20;
constexpr int64_t kMinGpuProductDepth = 256;
// `auto` leaves a GPU alone that has less free memory than this.
constexpr int64_t kMinFreeGpuBytes = int64_t{512} << 20;
constexpr int64_t kProbeSide = 256;
constexpr int64_t kProbeMatrixBytes = kProbeSide * kProbeSide * 4;

std::optional<int> parse_cuda_index(std::string_view name) {
  if (!name.starts_with("cuda:")) return std::nullopt;
  int index = 0;
  const char* end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data() + 5, end, index);
  if (parsed.ec != std::errc() || parsed.ptr != end || index < 0) return std::nullopt;
  return index;
}

// Squares a diagonal matrix whose values need more digits than TF32 has. It takes a real kernel,
// since a card that LibTorch has no code for still gives out memory.
bool multiplies_exactly(DeviceQueue& queue) {
  std::vector<float> matrix(kProbeSide * kProbeSide);
  for (int64_t i = 0; i < kProbeSide; ++i) matrix[i * (kProbeSide + 1)] = 1 + 0x1p-20F;
  auto* const host = reinterpret_cast<std::byte*>(matrix.data());
  const JobArray factor{queue.memory(), {1, kProbeSide, kProbeSide}};
  const JobArray product{factor.data + kProbeMatrixBytes, factor.shape};
  const Op matmul = op::Matmul{};
  queue.send(host, factor.data, kProbeMatrixBytes);
  queue.run({&matmul, DType::float32, {factor, factor}, product});
  queue.fetch(product.data, host, kProbeMatrixBytes);
  return matrix[0] == 1 + 0x1p-19F;
}

// Integers wrap silently, by a multiple of 2^64, so repeat the job in float64 and compare.
bool integers_wrapped(Backend& backend, const BackendJob& job) {
  BackendJob as_float64 = job;
  as_float64.dtype = DType::float64;
  for (const JobArray& input : job.inputs) {
    for (int64_t i = 0, count = element_count(input.shape); i < count; ++i) {
      std::byte* const element = input.data + (i * 8);
      new (element) double(static_cast<double>(*reinterpret_cast<const int64_t*>(element)));
    }
  }
  std::vector<double> results(element_count(job.output.shape));
  as_float64.output.data = reinterpret_cast<std::byte*>(results.data());
  backend.run(as_float64);
  const auto* exact = reinterpret_cast<const int64_t*>(job.output.data);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!(std::abs(results[i] - static_cast<double>(exact[i])) < 0x1p63)) return true;
  }
  return false;
}

// Ignores non-finite operands, and returns whether any result is still not finite.
bool floats_overflowed(Backend& backend, const BackendJob& job) {
  const int64_t count = element_count(job.output.shape);
  std::vector<std::byte> results(job.output.data,
                                 job.output.data + (count * size_bytes(job.dtype)));
  if (std::holds_alternative<op::Elementwise>(*job.op)) {
    for (const JobArray& input : job.inputs) {
      mask_non_finite(job.dtype, input.data, results.data(), count);
    }
  } else {
    for (const JobArray& input : job.inputs) {
      mask_non_finite(job.dtype, input.data, input.data, element_count(input.shape));
    }
    BackendJob masked = job;
    masked.output.data = results.data();
    backend.run(masked);
  }
  return !all_finite(job.dtype, results.data(), count);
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

Devices::Devices(const ExecuteOptions& options, bool gpu_gains, bool is_dry_run)
    : backend_(options.backend) {
  const std::string name = lower_case(options.device);
  const bool is_automatic = name == "auto";
  if (name == "cpu" || (is_automatic && !gpu_gains)) return;
  const std::optional<int> named = parse_cuda_index(name);
  if (!named && !is_automatic && name != "cuda") {
    throw BadInput(fmt::format("there is no device called '{}'", options.device),
                   "use auto, cpu, cuda or cuda:N");
  }
  // A dry run, or a test's backend, is taken to have as many GPUs as it is asked for.
  const int count = backend_ != nullptr ? INT_MAX
                    : is_dry_run        ? INT_MAX * static_cast<int>(has_nvidia_driver())
                                        : cuda_device_count();
  if (is_automatic && count == 0) return;
  gpu_ = named.value_or(options.local_rank % std::max(count, 1));
  std::string cause;
  if (gpu_ >= count) {
    cause = "this machine shows " + counted(count, "CUDA device");
  } else if (!is_dry_run) {
    cause = obstacle(is_automatic ? kMinFreeGpuBytes : 2 * kProbeMatrixBytes);
  }
  if (cause.empty()) {
    gpu_use_ = is_automatic ? GpuUse::where_it_gains : GpuUse::all;
  } else if (is_automatic) {
    why_no_gpu_ = fmt::format("{} is not used: {}", gpu_name(), cause);
  } else {
    throw BadInput(fmt::format("cannot use the device {}: {}", name, cause),
                   "use --device cpu, or check nvidia-smi, CUDA_VISIBLE_DEVICES and the build of "
                   "torch; REGRAFT_LIBTORCH names the folder of another");
  }
}

// What keeps the GPU from working, or nothing. The probe has a thread of its own, since the backend
// changes the settings of the threads that call it.
std::string Devices::obstacle(int64_t size_bytes) {
  try {
    if (backend_ == nullptr) backend_ = &load_backend(true);
    bool is_exact = false;
    run_workers(
        1, [&](const Poll&) { is_exact = multiplies_exactly(*open_queue(size_bytes)); }, [] {});
    return is_exact ? "" : "it multiplies float32 with too few digits, as with TF32";
  } catch (const BadInput& error) {
    return error.what();
  } catch (const BackendFailure& error) {
    return fmt::format("LibTorch failed on it: {}", error.what());
  }
}

void Devices::load() {
  if (backend_ == nullptr) backend_ = &load_backend(false);
}

std::unique_ptr<DeviceQueue> Devices::open_queue(int64_t size_bytes) const {
  return backend_->open_queue(gpu_, size_bytes);
}

bool Devices::run_on_cpu(const BackendJob& job) const {
  backend_->run(job);
  if (job.dtype == DType::int64) return integers_wrapped(*backend_, job);
  return !all_finite(job.dtype, job.output.data, element_count(job.output.shape)) &&
         floats_overflowed(*backend_, job);
}

}  // namespace regraft
