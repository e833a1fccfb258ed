#pragma once

#include <map>
#include <string>

#include "corral/torch/tensors.h"

namespace corral::detail {

using NamedTensors = std::map<std::string, at::Tensor>;

/// Stores them as NAME.safetensors. They are read when the checkpoint is sealed.
void put_tensors(Checkpoint& checkpoint, const std::string& name, NamedTensors tensors,
                 Scope scope = Scope::shared);

/// Views of the checkpoint's memory, valid while it lives.
NamedTensors get_tensors(const Checkpoint& checkpoint, const std::string& name);

/// Copies NAME.safetensors into `targets`, in place. Throws Error, naming the tensor, unless names
/// and shapes match.
void load_tensors(const Checkpoint& checkpoint, const std::string& name,
                  const NamedTensors& targets);

}  // namespace corral::detail
