#include <torch/csrc/stable/ops.h>

#include <cmath>
#include <cstring>
#include <optional>
#include <utility>

#include "engine/backend/torch_ops.h"

namespace regraft {
namespace {

using torch::headeronly::DeviceType;
using torch::headeronly::ScalarType;
using torch::stable::Device;
using torch::stable::Tensor;

// These settings hold for the calling thread alone, which is always one of the engine's own.
void prepare_thread() {
  thread_local bool done = false;
  if (std::exchange(done, true)) return;
  // The rounding of a sum or a matmul depends on how many threads compute it.
  torch::stable::get_num_threads();  // LibTorch's first call would undo the settings below.
  for (const char* name : {"omp_set_num_threads", "MKL_Set_Num_Threads_Local"}) {
    if (auto* set = optional_function<void(int)>(name)) set(1);
  }
  // The constructor of at::NoTF32Guard, which outranks the program's settings and the environment.
  // It is no part of the stable interface, so the engine's probe checks that it has worked.
  thread_local std::max_align_t guard;
  if (auto* forbid_tf32 = optional_function<void(void*)>("_ZN2at11NoTF32GuardC1Ev"))
    forbid_tf32(&guard);
}

template <class Body>
auto with_torch(const Body& body) {
  try {
    prepare_thread();
    return body();
  } catch (const std::exception& error) {
    // Before LibTorch 2.13 the error names only the call, and the cause goes to stderr.
    auto* cause = optional_function<const char*()>("torch_exception_get_what_without_backtrace");
    throw BackendFailure(cause != nullptr && *cause() != '\0' ? cause() : error.what());
  }
}

// Each thread has its own CUDA stream, so that one's transfers overlap another's work.
void use_own_stream(int device) {
  auto* get = optional_function<int32_t(bool, int32_t, void**)>("torch_get_cuda_stream_from_pool");
  auto* set = optional_function<int32_t(void*, int32_t)>("torch_set_current_cuda_stream");
  if (get == nullptr || set == nullptr) throw std::runtime_error("it was built without CUDA");
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(get(false, device, &stream));
  TORCH_ERROR_CODE_CHECK(set(stream, device));
}

class TorchQueue : public DeviceQueue {
 public:
  TorchQueue(Device device, int64_t size_bytes)
      : device_(device),
        memory_(torch::stable::empty({size_bytes}, ScalarType::Byte, std::nullopt, device)) {}

  std::byte* memory() override { return static_cast<std::byte*>(memory_.data_ptr()); }

  void send(const std::byte* from, std::byte* to, int64_t size_bytes) override {
    with_torch([&] {
      const Tensor staged = staging(size_bytes);
      std::memcpy(staged.data_ptr(), from, size_bytes);
      Tensor place = bytes_at(to, size_bytes);
      torch::stable::copy_(place, staged, true);
    });
  }

  void run(const BackendJob& job) override {
    with_torch([&] {
      const Tensor sum = torch::stable::sum(run_with_torch(job, device_));
      total_ = total_ ? torch::stable::subtract(*total_, sum) : sum;
    });
  }

  bool fetch(const std::byte* from, std::byte* to, int64_t size_bytes) override {
    return with_torch([&] {
      Tensor staged = staging(size_bytes);
      torch::stable::copy_(staged, bytes_at(from, size_bytes), false);  // Waits for the stream.
      std::memcpy(to, staged.data_ptr(), size_bytes);
      if (!total_) return true;
      const Tensor total =
          torch::stable::to(*total_, ScalarType::Double, std::nullopt, Device(DeviceType::CPU));
      total_.reset();
      return std::isfinite(*static_cast<const double*>(total.data_ptr()));
    });
  }

 private:
  // LibTorch keeps freed pinned blocks, and reuses one only after its transfer has ended.
  Tensor staging(int64_t size_bytes) const {
    return torch::stable::empty({size_bytes}, ScalarType::Byte, std::nullopt,
                                Device(DeviceType::CPU), device_.is_cuda());
  }

  Tensor bytes_at(const std::byte* start, int64_t size_bytes) {
    return torch::stable::narrow(memory_, 0, start - memory(), size_bytes);
  }

  Device device_;
  Tensor memory_;
  std::optional<Tensor> total_;  // Of all results since the last fetch, so finite only if they are.
};

class TorchBackend : public Backend {
 public:
  void run(const BackendJob& job) override {
    with_torch([&] { run_with_torch(job, Device(DeviceType::CPU)); });
  }

  std::unique_ptr<DeviceQueue> open_queue(int device, int64_t size_bytes) override {
    return with_torch([&] {
      if (device != kCpu) use_own_stream(device);
      return std::make_unique<TorchQueue>(
          device == kCpu ? Device(DeviceType::CPU) : Device(DeviceType::CUDA, device), size_bytes);
    });
  }
};

}  // namespace
}  // namespace regraft

regraft::Backend* regraft_backend() {
  static regraft::TorchBackend backend;
  return &backend;
}
