#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include "corral/trial.h"

namespace corral::detail {

/// Moves `tensors` into memory that all of the trial's ranks write without locks (Niu et al. 2011,
/// "Hogwild!"). They start from rank 0's values. Throws on every rank if that cannot be done.
void share_among_ranks(Trial& trial, const std::vector<at::Tensor>& tensors, c10::Device device);

/// Returns once every rank's earlier writes to the shared tensors are visible to all ranks.
void settle_shared(Trial& trial, c10::Device device);

}  // namespace corral::detail
