#pragma once

#include "support/fixtures.h"

/// Checks that run both on a simulated node and on real GPUs. This header, and the test files that
/// need no more, include no LibTorch.
namespace corral::test {

void register_data_parallel_workers(Registry& registry);
void register_gpu_workers(Registry& registry);
void register_state_workers(Registry& registry);

class TorchTest : public ScratchTest {
 protected:
  /// Trains with `resources.ranks` ranks of batch B/N, and with one of batch B, and compares.
  void expect_ranks_match_one(const Resources& resources, const ClusterOptions& node,
                              const Config& options = {});

  /// Runs PBT until clones have trained, and checks their weights, buffers, moments and learning
  /// rate.
  void expect_exact_clones(int trials, int gpus, const ClusterOptions& node, Space space = {});

  /// Sends tensors of several dtypes and strides from the CPU to an actor's device and back.
  static void expect_tensors_travel(int gpus, const ClusterOptions& node);
};

}  // namespace corral::test
