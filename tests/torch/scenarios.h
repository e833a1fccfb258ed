#pragma once

#include "support/fixtures.h"

/// Checks that run both on a simulated node and on real GPUs. This header, and the test files that
/// need no more, include no LibTorch.
namespace corral::test {

void register_data_parallel_workers(Registry& registry);
void register_gpu_workers(Registry& registry);
void register_state_workers(Registry& registry);
void register_loader_workers(Registry& registry);
void register_update_workers(Registry& registry);

/// Lets two NCCL ranks share one GPU, as if they were on two hosts.
void pretend_own_host(const Trial& trial);

class TorchTest : public ScratchTest {
 protected:
  /// Runs one trial of a trainable that throws if it finds a fault, and gives its last report.
  Metrics expect_passes(const std::string& trainable, const Resources& resources,
                        const ClusterOptions& node = {.simulate = 4}, const Space& space = {}) {
    const TrialResult trial =
        run_study(
            {.trainable = trainable, .metric = "score", .resources = resources, .space = space},
            node)
            .trials.at(0);
    EXPECT_EQ(trial.error, std::nullopt);
    EXPECT_EQ(trial.state, TrialState::completed);
    return trial.metrics;
  }

  /// Runs a study file of examples/ with this build's `program`, and gives its result.
  Config run_example(const std::string& file, const std::string& program,
                     std::vector<std::string> options) const;

  /// Checkpoints a trial with the resources `first`, resumes it with `then`, and checks that no
  /// state is lost or changed.
  void expect_restores_elsewhere(const Resources& first, const Resources& then,
                                 const ClusterOptions& node);

  /// Trains with `resources.ranks` ranks of batch B/N, and with one of batch B, and compares.
  void expect_ranks_match_one(const Resources& resources, const ClusterOptions& node,
                              const Config& options = {});

  /// Runs PBT until clones have trained, and checks their weights, buffers, moments and learning
  /// rate.
  void expect_exact_clones(int trials, int gpus, const ClusterOptions& node, Space space = {});

  /// Runs trials one after another on the same ranks, and on fresh ones, and compares.
  void expect_same_warm_or_cold(const Resources& resources, const ClusterOptions& node);

  /// Fails a 2-rank trial once, which then checks the devices and values of its loose tensors.
  void expect_tracked_tensors_return(const ClusterOptions& node);

  /// Sends tensors of several dtypes and strides from the CPU to an actor's device and back.
  static void expect_tensors_travel(int gpus, const ClusterOptions& node);
};

}  // namespace corral::test
