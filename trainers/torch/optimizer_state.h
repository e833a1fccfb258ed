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

/// Throws InvalidInput unless the optimizer is SGD, Adam, AdamW or RMSprop, or derives from one.
void check_optimizer(torch::optim::Optimizer& optimizer);

/// The parameters of all of the optimizer's groups.
std::vector<at::Tensor> parameters_of(const torch::optim::Optimizer& optimizer);

/// The optimizer's moments and step counts, named "PARAMETER.FIELD". Unlike LibTorch's own archives
/// it leaves out hyperparameters, since restoring those would undo a mutated learning rate.
NamedTensors optimizer_state(torch::optim::Optimizer& optimizer, const ParameterNamer& name_of);

/// Replaces all of the optimizer's state with copies of `saved`, on each parameter's device.
void set_optimizer_state(torch::optim::Optimizer& optimizer, const ParameterNamer& name_of,
                         NamedTensors saved, Restorer restorer);

}  // namespace corral::detail
