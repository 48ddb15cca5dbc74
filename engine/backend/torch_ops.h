#pragma once

#include <torch/csrc/stable/tensor.h>

#include <vector>

#include "engine/backend/backend.h"

namespace regraft {

// Returns the result on the inputs' device, with its elements in the order of the job's output.
torch::stable::Tensor compute_with_torch(const BackendJob& job,
                                         const std::vector<torch::stable::Tensor>& inputs);

// A batched matmul that writes straight into `output`, with no allocation.
void matmul_into(const std::vector<torch::stable::Tensor>& inputs,
                 const torch::stable::Tensor& output);

}  // namespace regraft
