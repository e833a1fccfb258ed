#include <set>

#include "corral/actors/rank.h"
#include "corral/runtime/text.h"
#include "corral/scheduler/topology/cuda.h"
#include "scenarios.h"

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

/// The demo's study, cut short. The data is where CORRAL_FASHION_DATA says, or else Debian's.
class FashionTest : public TorchTest {
 protected:
  Config train_fashion(std::vector<std::string> options) const {
    const std::string study = write("study.yaml", "program: " + built("fashion").string() + R"(
trainable: classifier
metric: accuracy
mode: max
trials: 2
space: {lr: {loguniform: [0.02, 0.05]}, momentum: 0.9, batch_size: 32, steps: 60}
policy: pbt
stop: {iterations: 3}
)");
    const std::string data =
        get_env("CORRAL_FASHION_DATA").value_or("/usr/share/datasets/fashion-mnist");
    options.insert(options.begin(),
                   {"run", study, "--set", "space.data=" + data, "--out", path("out"), "--json"});
    const Outcome outcome = run_corral(options, inherited_visibility());
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.json();
  }

 private:
  static Environment inherited_visibility() {
    Environment kept = current_environment();
    std::erase_if(kept, [](const auto& entry) { return !entry.first.starts_with("CUDA_"); });
    return kept;
  }
};

TEST_F(FashionTest, LearnsTheRealDataOnASimulatedNode) {
  EXPECT_GT(
      train_fashion({"--simulate", "4", "--set", "resources.gpus=2"}).get<double>("best.value"),
      0.7);
}

/// scripts/gpu-check runs these. Each skips, saying so, on a machine with too few GPUs.
template <std::size_t LeastGpus>
class NeedsGpus : public FashionTest {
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
  EXPECT_GT(train_fashion({}).get<double>("best.value"), 0.7);
}

TEST_F(Gpu1, ACloneHasItsDonorsState) { expect_exact_clones(2, 1, {}); }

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

TEST_F(Gpu4, ATwoGpuCloneHasItsDonorsState) { expect_exact_clones(2, 2, {}); }

}  // namespace

void register_gpu_workers(Registry& registry) { registry.actor<Inspector>(); }

}  // namespace corral::test
