// load_model RECIPE CHECKPOINT: fills a network from a checkpoint that Python saved, and runs it.

#include <regraft/torch.h>
#include <torch/nn/modules/linear.h>

#include <iostream>

struct Network : torch::nn::Module {
  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(3, 4));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(4, 1));

  torch::Tensor forward(const torch::Tensor& input) { return head(hidden(input).tanh()); }
};

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: load_model RECIPE CHECKPOINT\n";
    return 2;
  }
  Network network;
  try {
    std::cerr << regraft::load_into(network, argv[1], argv[2]).diff;
  } catch (const regraft::MigrationError& error) {
    std::cerr << error.what();
    return 1;
  }
  std::cout << network.forward(torch::ones({3})).item<float>() << '\n';
}
