#pragma once

// Compiled with your program, against your LibTorch: the library itself does not depend on it.

#include <regraft/regraft.h>
#include <torch/nn/module.h>
#include <torch/types.h>
#include <torch/utils.h>

namespace regraft {
namespace detail {

inline ModelTensor model_tensor(const std::string& name, const torch::Tensor& tensor,
                                bool is_buffer) {
  TORCH_CHECK(tensor.layout() == torch::kStrided && !tensor.is_quantized() && !tensor.is_meta(),
              "regraft::load_into needs dense tensors with memory, which ", name, " is not");
  ModelTensor result{name,
                     std::string(c10::getDtypeNames(tensor.scalar_type()).first),
                     tensor.sizes().vec(),
                     tensor.strides().vec(),
                     tensor.data_ptr(),
                     is_buffer,
                     {}};
  if (tensor.is_cpu() && !tensor.is_conj() && !tensor.is_neg()) return result;
  result.transfer = [whole = tensor.detach()](const std::vector<int64_t>& start,
                                              const std::vector<int64_t>& size, void* host,
                                              bool to_host) {
    const c10::InferenceMode no_autograd;
    torch::Tensor box = whole;
    for (int64_t axis = 0; axis < box.dim(); ++axis)
      box = box.narrow(axis, start[axis], size[axis]);
    const torch::Tensor dense = torch::from_blob(host, size, box.scalar_type());
    if (to_host) {
      dense.copy_(box);
    } else {
      box.copy_(box.is_cuda() ? dense.pin_memory() : dense);
    }
  };
  return result;
}

inline void add_tensors(const torch::nn::Module& module, const std::string& prefix,
                        std::vector<ModelTensor>& tensors) {
  for (const bool is_buffer : {false, true}) {
    for (const auto& item :
         is_buffer ? module.named_buffers(false) : module.named_parameters(false)) {
      if (!item.value().defined()) continue;
      tensors.push_back(model_tensor(prefix + item.key(), item.value(), is_buffer));
    }
  }
  for (const auto& child : module.named_children()) {
    add_tensors(*child.value(), prefix + child.key() + ".", tensors);
  }
}

// With a lowered float32 matmul precision, oneDNN would do the recipe's products in bfloat16.
struct WithoutOneDnn {
  WithoutOneDnn() { at::globalContext().setUserEnabledMkldnn(false); }
  WithoutOneDnn(const WithoutOneDnn&) = delete;
  WithoutOneDnn& operator=(const WithoutOneDnn&) = delete;
  ~WithoutOneDnn() { at::globalContext().setUserEnabledMkldnn(was_enabled); }

  bool was_enabled = at::globalContext().userEnabledMkldnn();
};

}  // namespace detail

// Fills the module's parameters and buffers in place, each on its device. Call it between training
// steps, with no work on the module pending on a stream of your own.
inline MigrationReport load_into(torch::nn::Module& module, const std::string& recipe,
                                 const std::string& source, const Settings& settings = {}) {
  std::vector<ModelTensor> tensors;
  detail::add_tensors(module, "", tensors);
  const detail::WithoutOneDnn full_precision;
  return load_into(tensors, recipe, source, settings);
}

}  // namespace regraft
