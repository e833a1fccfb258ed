#pragma once

/// All of corral that needs no LibTorch: actors, trainables and studies. What is in namespace
/// `corral` is kept working from release to release. `corral::detail`, and the paths of all headers
/// but this one and <corral/torch.h>, are not.

#include "corral/actors/cluster.h"
#include "corral/actors/this_actor.h"
#include "corral/registry.h"
#include "corral/study/dry_run.h"
#include "corral/study/study.h"
