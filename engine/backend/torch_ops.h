#pragma once

#include <dlfcn.h>
#include <torch/csrc/stable/tensor.h>

#include "engine/backend/backend.h"

namespace regraft {

// For functions that only some builds of LibTorch have. Null if this one lacks it.
template <class Function>
Function* optional_function(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// Runs a job whose arrays lie on `device`, and returns its output.
torch::stable::Tensor run_with_torch(const BackendJob& job, torch::stable::Device device);

}  // namespace regraft
