#pragma once

#include <vector>

#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

/// The steps after a backward pass, in a few kernels for the whole model and with no wait for the
/// GPU. LibTorch's own take several kernels for each tensor.

namespace corral {

/// torch::optim::SGD, with the same options, state and results. A step that has a sparse or complex
/// gradient, or one laid out unlike its parameter, is LibTorch's own.
class FusedSgd : public torch::optim::SGD {
 public:
  using SGD::SGD;
  at::Tensor step(LossClosure closure = nullptr) override;
};

/// Likewise for torch::optim::AdamW.
class FusedAdamW : public torch::optim::AdamW {
 public:
  using AdamW::AdamW;
  at::Tensor step(LossClosure closure = nullptr) override;
};

/// Scales the gradients down until their joint 2-norm is at most `max_norm`. Returns the norm that
/// they had, on their device.
at::Tensor clip_grad_norm(const std::vector<at::Tensor>& parameters, double max_norm);

}  // namespace corral
