#pragma once

/// corral with LibTorch: data-parallel trainables, the loader, and tensors in calls and objects.

#include <torch/torch.h>

#include "corral/corral.h"
#include "corral/torch/optimizers.h"
#include "corral/torch/trial.h"
