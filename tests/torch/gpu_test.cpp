#include <cmath>
#include <set>

#include "actors/rank.h"
#include "runtime/text.h"
#include "scenarios.h"
#include "scheduler/topology/cuda.h"

namespace corral::test {
namespace {

using namespace detail;

class Inspector {
 public:
  static constexpr auto interface() {
    return Actor<Inspector()>("Inspector")
        .method<&Inspector::own_uuid>("own_uuid")
        .method<&Inspector::verify_as>("verify_as");
  }

  std::string own_uuid() const { return list_cuda_devices().by_ordinal.at(ordinal_).uuid; }

  void verify_as(const std::string& uuid) const {
    Placement other = current_rank().placement;
    other.gpus.at(ordinal_).uuid = uuid;
    verify_devices(other);
  }

 private:
  int ordinal_ = this_actor::device().value_or(-1);
};

/// scripts/gpu-check runs these on real GPUs, and ctest on the stand-in node too. Each skips,
/// saying so, on a machine with too few GPUs.
template <std::size_t LeastGpus>
class NeedsGpus : public TorchTest {
 protected:
  void SetUp() override {
    node = topology_for({});
    if (node.gpus.size() < LeastGpus)
      GTEST_SKIP() << "needs " << count_of(LeastGpus, "GPU") << "; this machine has "
                   << node.gpus.size();
  }

  Topology node;
};

using Gpu1 = NeedsGpus<1>;
using Gpu2 = NeedsGpus<2>;
using Gpu4 = NeedsGpus<4>;

TEST_F(Gpu1, DiscoveryAgreesWithNvidiaSmi) {
  const std::string listed =
      Process({"nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"}).wait().out;
  for (const Gpu& gpu : node.gpus) {
    EXPECT_THAT(listed, HasSubstr(std::to_string(gpu.number) + ", " +
                                  (gpu.slice ? "GPU-" : gpu.uuid + ", " + gpu.model)));
    EXPECT_GT(gpu.memory_bytes, 0U);
    EXPECT_THAT(gpu.cpus, Not(IsEmpty()));
  }
}

TEST_F(Gpu1, EachRankHasItsLeasedGpuAndWouldRefuseAnother) {
  for (const Gpu& gpu : node.gpus) {
    const Cluster one({.devices = gpu.uuid});
    const auto inspector = one.spawn<Inspector>({.gpus = 1, .timeout = 30s});
    if (gpu.slice) {
      EXPECT_NO_THROW(inspector.call<&Inspector::verify_as>(gpu.uuid).get());
      continue;
    }
    EXPECT_EQ(inspector.call<&Inspector::own_uuid>().get(), gpu.uuid);
    EXPECT_THAT(error_of<RemoteError>(
                    [&] { inspector.call<&Inspector::verify_as>(simulated_uuid(0)).get(); }),
                HasSubstr("but CUDA shows it"));
  }
}

TEST_F(Gpu1, ACudaTrialLearnsFashionMnist) {
  EXPECT_GT(run_example("fashion/study.yaml", "fashion",
                        {"--set", "resources.gpus=1", "--set", "trials=2", "--set", "space.lr=0.03",
                         "--set", "stop.iterations=3"})
                .get<double>("best.value"),
            0.7);
}

TEST_F(Gpu1, ResNetLearnsInBfloat16) {
  if (get_env("STAND_IN_MACHINE")) {  // A CPU computes it there, so this is a short form.
    EXPECT_NEAR(run_example("resnet/study.yaml", "resnet",
                            {"--set", "resources.gpus=1", "--set", "trials=1", "--set",
                             "space.images=8", "--set", "space.batch_size=4", "--set",
                             "space.lr=0.001", "--set", "stop.iterations=1"})
                    .get<double>("best.value"),
                std::log(10), 0.5);
    return;
  }
  EXPECT_LT(run_example("resnet/study.yaml", "resnet",
                        {"--set", "resources.gpus=1", "--set", "trials=1", "--set", "space.lr=0.01",
                         "--set", "stop.iterations=3"})
                .get<double>("best.value"),
            1.0);
}

TEST_F(Gpu1, HogwildRanksSeeEachOthersUpdatesThroughCudaIpc) {
  EXPECT_EQ(expect_passes("shares_updates", {.gpus = 1, .ranks = 3}, {})["on_gpu"], 1);
}

TEST_F(Gpu1, HogwildLearnsFashionMnist) {
  EXPECT_GT(
      run_example("hogwild/study.yaml", "hogwild",
                  {"--set", "resources.gpus=1", "--set", "trials=1", "--set", "stop.iterations=8"})
          .get<double>("best.value"),
      0.75);
}

TEST_F(Gpu1, FusedOptimizersAndClippingMatchLibTorchs) { expect_passes("fuses", {.gpus = 1}, {}); }

TEST_F(Gpu1, BatchesAreTheSameFromTheDeviceAndFromPinnedMemory) {
  expect_passes("augments", {.gpus = 1}, {});
}

TEST_F(Gpu1, AStepNeverWaitsForTheGpu) {
  expect_passes("steps_without_waiting", {.gpus = 1, .ranks = 2}, {});
}

TEST_F(Gpu1, AnNcclExchangeThatHangsFailsTheTrialWithTheCause) {
  const StudyResult result = run_study({.trainable = "freezes",
                                        .env = {{"CORRAL_EXCHANGE_TIMEOUT", "15"}},
                                        .metric = "score",
                                        .resources = {.gpus = 1, .ranks = 2}},
                                       {});
  EXPECT_THAT(result.trials.at(0).error.value_or(""), HasSubstr("ncclAllReduce has not ended"));
}

TEST_F(Gpu1, AGpusCheckpointRestoresOnTheCpuAndBack) {
  expect_restores_elsewhere({.gpus = 1}, {.gpus = 0, .ranks = 2}, {});
  expect_restores_elsewhere({.gpus = 0, .ranks = 2}, {.gpus = 1}, {});
}

TEST_F(Gpu1, ACloneHasItsDonorsState) { expect_exact_clones(2, 1, {}); }

TEST_F(Gpu1, AWarmContextAndCommunicatorGiveTheSameResult) {
  expect_same_warm_or_cold({.gpus = 1, .ranks = 2}, {});
}

TEST_F(Gpu1, BfloatIsUsedOnlyWhereTheGpuHasIt) {
  const std::string capability =
      Process({"nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"}).wait().out;
  EXPECT_EQ(expect_passes("autocasts", {.gpus = 1}, {.devices = "0"})["bfloat16"],
            std::stod(capability) >= 8 ? 1 : 0);
}

TEST_F(Gpu1, RunningOutOfMemoryIsLabelled) {
  EXPECT_TRUE(
      run_study({.trainable = "overfills", .metric = "score"}, {}).trials.at(0).out_of_memory);
}

TEST_F(Gpu1, CudaTensorsTravelThroughHostMemory) { expect_tensors_travel(1, {}); }

TEST_F(Gpu1, TwoNcclRanksOnOneGpuMatchOneRank) {
  expect_ranks_match_one({.gpus = 1, .ranks = 2}, {}, {{"share_gpu", true}});
}

TEST_F(Gpu2, TheRanksOfAGroupHaveDistinctGpus) {
  const Cluster cluster;
  const auto uuids = gather(
      cluster.spawn_group<Inspector>({.gpus = 2, .timeout = 30s}).call_all<&Inspector::own_uuid>());
  EXPECT_EQ(std::set(uuids.begin(), uuids.end()).size(), 2);
}

TEST_F(Gpu2, TwoNcclRanksMatchOneRank) { expect_ranks_match_one({.gpus = 2}, {}); }

TEST_F(Gpu2, TrackedTensorsComeBackOnTheDeviceThatTheyWereOn) { expect_tracked_tensors_return({}); }

TEST_F(Gpu2, GradientsFromTwoStreamsAreAveraged) { expect_passes("two_streams", {.gpus = 2}, {}); }

TEST_F(Gpu2, ComplexGradientsAreAveraged) { expect_passes("complex_weights", {.gpus = 2}, {}); }

TEST_F(Gpu4, ATwoGpuCloneHasItsDonorsState) { expect_exact_clones(2, 2, {}); }

}  // namespace

void pretend_own_host(const Trial& trial) {
  for (const auto& [name, value] :
       Environment{{"NCCL_HOSTID", "rank-" + std::to_string(trial.rank())},
                   {"NCCL_NET", "Socket"},
                   {"NCCL_P2P_DISABLE", "1"},
                   {"NCCL_SHM_DISABLE", "1"}}) {
    set_env(name, value);
  }
}

void register_gpu_workers(Registry& registry) { registry.actor<Inspector>(); }

}  // namespace corral::test
