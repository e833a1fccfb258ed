#pragma once

#include <vector>

#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

/// Optimizer steps and gradient clipping that take a few kernels for the whole model, and never
/// wait for the GPU. LibTorch's own take several kernels for each tensor.

namespace corral {

/// A fused torch::optim::SGD, with the same options, state and results. A step falls back to
/// LibTorch's own if a gradient is sparse, complex, or laid out unlike its parameter.
class FusedSgd : public torch::optim::SGD {
 public:
  using SGD::SGD;
  at::Tensor step(LossClosure closure = nullptr) override;
};

/// A fused torch::optim::AdamW, with the same options, state and results. It falls back to
/// LibTorch's own step in the same cases as FusedSgd.
class FusedAdamW : public torch::optim::AdamW {
 public:
  using AdamW::AdamW;
  at::Tensor step(LossClosure closure = nullptr) override;
};

/// Scales the gradients down until their joint 2-norm is at most `max_norm`. Returns the norm that
/// they had, on their device.
at::Tensor clip_grad_norm(const std::vector<at::Tensor>& parameters, double max_norm);

}  // namespace corral
