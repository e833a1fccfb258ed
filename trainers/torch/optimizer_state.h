#pragma once

#include <functional>
#include <string>

#include "corral/torch/tensors.h"
#include "trainers/torch/tensor_entries.h"

namespace torch::optim {
class Optimizer;
}

namespace corral::detail {

/// The name under which a parameter's state is stored.
using ParameterNamer = std::function<std::string(const at::Tensor&)>;

/// Throws InvalidInput unless it is SGD, Adam, AdamW or RMSprop, or derives from one.
void check_optimizer(torch::optim::Optimizer& optimizer);

/// Of all its groups.
std::vector<at::Tensor> parameters_of(const torch::optim::Optimizer& optimizer);

/// Its moments and step counts, as "PARAMETER.FIELD". Hyperparameters are left out: LibTorch's own
/// archives hold them, and so would undo a mutated learning rate.
NamedTensors optimizer_state(torch::optim::Optimizer& optimizer, const ParameterNamer& name_of);

/// Replaces all of its state with copies of `saved`, on each parameter's device.
void set_optimizer_state(torch::optim::Optimizer& optimizer, const ParameterNamer& name_of,
                         NamedTensors saved);

}  // namespace corral::detail
