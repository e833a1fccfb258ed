#pragma once

/// All of corral that needs no LibTorch: actors, trainables and studies. What is in namespace
/// `corral` is kept working from release to release. `corral::detail`, and the paths of all headers
/// but this one and <corral/torch.h>, are not.

#include "corral/cluster.h"
#include "corral/dry_run.h"
#include "corral/registry.h"
#include "corral/run.h"
#include "corral/this_actor.h"
