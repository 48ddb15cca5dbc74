#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include <stdexcept>

#include "engine/backend/torch_ops.h"

namespace regraft {
namespace {

using torch::headeronly::DeviceType;
using torch::headeronly::ScalarType;
using torch::stable::Device;
using torch::stable::Tensor;

// For functions that only some builds of LibTorch have. Null if this one lacks it.
template <class Function>
Function* optional_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// The rounding of a sum or a matmul depends on how many threads compute it.
void limit_to_one_thread() {
  thread_local bool done = false;
  if (std::exchange(done, true)) return;
  torch::stable::get_num_threads();  // LibTorch's first call would undo the settings below.
  for (const char* name : {"omp_set_num_threads", "MKL_Set_Num_Threads_Local"}) {
    if (auto* set = optional_function<void(int)>(name)) set(1);
  }
}

// glibc is slow to reuse LibTorch's aligned blocks: left alone, each thread's heap grew by 40 MiB.
void trim_heap_after_free(int64_t bytes) {
  thread_local int64_t untrimmed_bytes = 0;
  untrimmed_bytes += bytes;
  if (untrimmed_bytes < int64_t{4} << 20) return;
  untrimmed_bytes = 0;
  if (auto* trim = optional_function<int(size_t)>("malloc_trim")) trim(0);
}

// LibTorch aligns its own tensors like this, and a matmul's rounding may depend on it.
bool is_aligned(const HostArray& array) {
  return reinterpret_cast<uintptr_t>(array.data) % 64 == 0;
}

// Each thread has its own CUDA stream, so that transfers overlap with computation.
void use_stream_of_thread(int device) {
  thread_local int stream_device = kCpu;
  if (std::exchange(stream_device, device) == device) return;
  auto* get = optional_function<int32_t(bool, int32_t, void**)>("torch_get_cuda_stream_from_pool");
  auto* set = optional_function<int32_t(void*, int32_t)>("torch_set_current_cuda_stream");
  void* stream = nullptr;
  if (get != nullptr && set != nullptr && get(false, device, &stream) == 0) set(stream, device);
}

Tensor wrap_host_array(const HostArray& array, DType dtype) {
  Shape strides(array.shape.size(), 1);
  for (size_t axis = strides.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * array.shape[axis];
  const ScalarType type = dtype == DType::float32   ? ScalarType::Float
                          : dtype == DType::float64 ? ScalarType::Double
                                                    : ScalarType::Long;
  return torch::stable::from_blob(array.data, array.shape, strides, Device(DeviceType::CPU), type);
}

// LibTorch keeps freed pinned blocks, and reuses one only after its transfer has ended.
Tensor pinned_copy(const Tensor& tensor) {
  Tensor pinned = torch::stable::empty(tensor.sizes(), tensor.scalar_type(), std::nullopt,
                                       Device(DeviceType::CPU), true);
  return torch::stable::copy_(pinned, tensor);
}

Tensor compute_on_cuda(const BackendJob& job, std::vector<Tensor> inputs, int device) {
  use_stream_of_thread(device);
  for (Tensor& input : inputs) {
    Tensor on_device = torch::stable::empty(input.sizes(), input.scalar_type(), std::nullopt,
                                            Device(DeviceType::CUDA, device));
    input = torch::stable::copy_(on_device, pinned_copy(input), true);
  }
  return pinned_copy(compute_with_torch(job, inputs));
}

BackendResult describe_failure(const std::exception& error) {
  // Before LibTorch 2.13 an error has no text. Assume that memory ran out, which is the likeliest
  // cause and one that we can recover from.
  auto* last_error = optional_function<const char*()>("torch_exception_get_what_without_backtrace");
  if (last_error == nullptr) return {BackendResult::Status::out_of_memory, error.what()};
  const std::string text = last_error();
  const bool memory = text.find("out of memory") != std::string::npos ||
                      text.find("ALLOC_FAILED") != std::string::npos;
  return {memory ? BackendResult::Status::out_of_memory : BackendResult::Status::failed,
          text.empty() ? error.what() : text};
}

class TorchBackend : public Backend {
 public:
  bool has_device(int device) override {
    if (device == kCpu) return true;
    if (optional_function<void()>("torch_set_current_cuda_stream") == nullptr) return false;
    try {
      torch::stable::empty({1}, ScalarType::Float, std::nullopt, Device(DeviceType::CUDA, device));
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  BackendResult run(const BackendJob& job, int device) override {
    try {
      limit_to_one_thread();
      std::vector<Tensor> inputs;
      inputs.reserve(job.inputs.size());
      for (const HostArray& input : job.inputs) inputs.push_back(wrap_host_array(input, job.dtype));
      Tensor output = wrap_host_array(job.output, job.dtype);
      if (device != kCpu) {
        torch::stable::copy_(output, compute_on_cuda(job, inputs, device));
      } else if (std::holds_alternative<op::Matmul>(*job.op) && is_aligned(job.output)) {
        matmul_into(inputs, output);
      } else {
        torch::stable::copy_(output, compute_with_torch(job, inputs));
        trim_heap_after_free(output.numel() * static_cast<int64_t>(output.element_size()));
      }
      return {};
    } catch (const std::exception& error) {
      return describe_failure(error);
    }
  }
};

}  // namespace
}  // namespace regraft

regraft::Backend* regraft_backend() {
  static regraft::TorchBackend backend;
  return &backend;
}
