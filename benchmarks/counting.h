#pragma once

#include <corral/trial.h>

/// The C++ trial of gpu_counts.py, which says what is counted. It runs only on the stand-in node.
void resnet_counts(corral::Trial& trial);
