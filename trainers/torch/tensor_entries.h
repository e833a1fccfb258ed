#pragma once

#include <map>
#include <string>

#include "corral/torch/tensors.h"
#include "trainers/torch/transfer.h"

namespace corral::detail {

using NamedTensors = std::map<std::string, at::Tensor>;

/// Stores the tensors as NAME.safetensors. They are not read until all of the state has been put.
void put_tensors(Checkpoint& checkpoint, const std::string& name, const NamedTensors& tensors,
                 Scope scope = Scope::shared);

/// The tensors of NAME.safetensors, as views of the checkpoint's memory. They are valid while the
/// checkpoint lives.
NamedTensors get_tensors(const Checkpoint& checkpoint, const std::string& name);

/// Copies NAME.safetensors into `targets`, in place. Throws Error, naming the tensor, unless names
/// and shapes match.
void load_tensors(const Checkpoint& checkpoint, const std::string& name,
                  const NamedTensors& targets, Restorer restorer);

}  // namespace corral::detail
