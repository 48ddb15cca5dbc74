#pragma once

#include <torch/csrc/stable/tensor.h>

#include <vector>

#include "engine/backend/backend.h"

namespace regraft {

// The job's result, on the device of `inputs`, with the output's elements in its order.
torch::stable::Tensor compute_with_torch(const BackendJob& job,
                                         const std::vector<torch::stable::Tensor>& inputs);

// A product, with nothing allocated for it.
void matmul_into(const std::vector<torch::stable::Tensor>& inputs,
                 const torch::stable::Tensor& output);

}  // namespace regraft
