#include "scheduler/placement/allocator.h"

#include <set>

#include "runtime/random.h"
#include "runtime/text.h"
#include "scheduler/topology/topology_file.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

constexpr std::uint64_t kGiB = std::uint64_t{1} << 30U;

GpuFault fault_of(const std::string& uuid) { return {uuid, GpuFault::Kind::faulty, "is broken"}; }

/// Wraps an Allocator, and records its decisions by request.
class Harness {
 public:
  explicit Harness(Topology node, Environment inherited = {})
      : allocator({std::move(node)}, std::move(inherited)) {}
  explicit Harness(const Nodes& nodes) : allocator(nodes) {}

  RequestId ask(const Resources& request) {
    allocator.check(request);
    allocator.submit(++last_, request);
    decide();
    return last_;
  }

  void release(RequestId id) {
    allocator.release(std::move(leases.extract(id).mapped()));
    decide();
  }

  void decide() {
    for (Allocator::Decision& decision : allocator.decide()) {
      waits.erase(decision.request);
      if (auto* lease = std::get_if<Lease>(&decision.outcome))
        leases.emplace(decision.request, std::move(*lease));
      if (const auto* wait = std::get_if<Allocator::Wait>(&decision.outcome))
        waits[decision.request] = wait->reason;
      if (const auto* refusal = std::get_if<Allocator::Refusal>(&decision.outcome))
        refusals[decision.request] = refusal->reason;
    }
  }

  Placement place(const Resources& request) { return leases.at(ask(request)).placement(); }
  std::vector<int> gpus_for(const Resources& request) { return numbers_of(place(request).gpus); }

  Allocator allocator;
  std::map<RequestId, Lease> leases;
  std::map<RequestId, std::string> waits;
  std::map<RequestId, std::string> refusals;

 private:
  RequestId last_ = 0;
};

Topology bridged() { return parse_topology(bridged_pairs_matrix()); }

Nodes named(Nodes nodes) {
  for (std::size_t i = 0; i < nodes.size(); ++i) nodes[i].name = "n" + std::to_string(i + 1);
  return nodes;
}

TEST(Allocator, SingleGpusShareABridgeSoThatPairsKeepTheirs) {
  std::vector<int> sizes{1, 1, 2, 2, 2};
  do {
    Harness harness(bridged());
    std::vector<int> singles;
    for (const int size : sizes) {
      const Placement placement = harness.place({.gpus = size});
      if (size == 1) singles.push_back(placement.gpus[0].number);
      EXPECT_EQ(placement.link, size == 2 ? "NV4" : "") << join(sizes);
    }
    EXPECT_EQ(singles[0] / 2, singles[1] / 2) << join(sizes);
  } while (std::ranges::next_permutation(sizes).found);
}

TEST(Allocator, AnEarlyGroupDoesNotStrandALaterOne) {
  // In the chain 0-1-2-3 the middle link is the best, and taking it would leave 0 and 3 unlinked.
  Harness harness(
      parse_topology("GPU0 GPU1 GPU2 GPU3\nGPU0 X NV2 SYS SYS\nGPU1 NV2 X NV3 SYS\nGPU2 SYS NV3 X "
                     "NV2\nGPU3 SYS SYS NV2 X\n"));
  EXPECT_THAT(harness.gpus_for({.gpus = 2}), ElementsAre(0, 1));
  EXPECT_THAT(harness.gpus_for({.gpus = 2}), ElementsAre(2, 3));
}

TEST(Allocator, RequireNvlinkWaitsRatherThanTakeASlowPair) {
  Topology node = bridged();
  node.keep({true, true, true, false, true, false, false, false});
  Harness harness(node);
  const RequestId first = harness.ask({.gpus = 2});
  const RequestId picky = harness.ask({.gpus = 2, .require_nvlink = true});
  EXPECT_THAT(harness.waits.at(picky), HasSubstr("NVLinks"));
  harness.release(first);
  EXPECT_EQ(harness.leases.at(picky).placement().link, "NV4");
  EXPECT_THAT(harness.place({.gpus = 2}).warnings, ElementsAre(HasSubstr("slow link (SYS)")));
  EXPECT_THAT(error_of<Infeasible>([&] { harness.ask({.gpus = 3, .require_nvlink = true}); }),
              HasSubstr("joined by NVLink"));
}

TEST(Allocator, AGroupDoesNotMixModelsUnlessAllowed) {
  Topology node = simulated_node(4);
  for (const int small : {0, 2}) {
    node.gpus[small].model = "small";
    node.gpus[small].memory_bytes = 16 * kGiB;
  }
  EXPECT_THAT(Harness(node).gpus_for({.gpus = 2}), ElementsAre(1, 3));
  EXPECT_THAT(error_of<Infeasible>([&] { Harness(node).ask({.gpus = 3}); }),
              HasSubstr("mix_models"));
  EXPECT_EQ(Harness(node).gpus_for({.gpus = 3, .mix_models = true}).size(), 3);

  Harness harness(node);
  EXPECT_THAT(harness.gpus_for({.gpus = 2, .gpu_memory_bytes = 40 * kGiB}), ElementsAre(1, 3));
  EXPECT_TRUE(harness.waits.contains(harness.ask({.gpus = 1, .gpu_memory_bytes = 40 * kGiB})));
  EXPECT_THAT(
      error_of<Infeasible>([&] { harness.ask({.gpus = 1, .gpu_memory_bytes = 90 * kGiB}); }),
      AllOf(HasSubstr("90 GiB"), HasSubstr("80 GiB")));
}

TEST(Allocator, ALargeRequestIsNotStarvedBySmallOnes) {
  Harness harness(simulated_node(4));
  const RequestId running = harness.ask({.gpus = 1});
  const RequestId large = harness.ask({.gpus = 4});
  const RequestId small = harness.ask({.gpus = 1});
  EXPECT_THAT(harness.waits.at(large), HasSubstr("needs 4 GPUs, and 3 of 4 are free"));
  EXPECT_THAT(harness.waits.at(small), HasSubstr("earlier request"));
  EXPECT_TRUE(harness.leases.contains(harness.ask({.cpus = 1})))
      << "it wants nothing that the large one does";
  harness.release(running);
  EXPECT_TRUE(harness.leases.contains(large));
  EXPECT_FALSE(harness.leases.contains(small));
}

TEST(Allocator, CpusAndMemoryLimitHowManyRun) {
  Harness harness(simulated_node(2));
  harness.ask({.cpus = 10, .memory_bytes = 200 * kGiB});
  EXPECT_THAT(harness.waits.at(harness.ask({.cpus = 7})),
              HasSubstr("needs 7 CPUs, and 6 of 16 are free"));
  EXPECT_THAT(harness.waits.at(harness.ask({.memory_bytes = 100 * kGiB})),
              HasSubstr("56 GiB is free"));
}

TEST(Allocator, RanksAreBoundNearTheirGpuWithThreadsToMatch) {
  Harness harness(parse_topology(two_socket_xml()));
  harness.ask({.gpus = 4});
  const Placement far = harness.place({.gpus = 4, .ranks = 2});
  EXPECT_THAT(far.ranks[0].cpus, ElementsAre(4, 6));
  EXPECT_THAT(far.ranks[1].cpus, ElementsAre(5, 7));
  EXPECT_EQ(far.environment.at("OMP_NUM_THREADS"), "2");

  const Placement reserved = Harness(bridged()).place({.gpus = 2, .cpus = 6});
  EXPECT_THAT(reserved.ranks[1].cpus, ElementsAre(8, 9, 10));
  EXPECT_EQ(reserved.ranks[1].threads, 3);
}

/// Two sockets, each with four NUMA nodes of 4 CPUs. The GPUs are near the odd NUMA nodes.
Topology dgx_a100() {
  Topology node = simulated_node(8);
  node.cpus.resize(32);
  node.cpu_capacity = 32;
  constexpr std::array kNumaOfPair{3, 1, 7, 5};
  for (Gpu& gpu : node.gpus) {
    const int first = 4 * kNumaOfPair.at(gpu.number / 2);
    gpu.cpus = {first, first + 1, first + 2, first + 3};
  }
  return node;
}

TEST(Allocator, CpusNearNoGpuAreSharedOutOnTheirOwnSocket) {
  const Placement all = Harness(dgx_a100()).place({.gpus = 8});
  std::set<int> used;
  for (std::size_t rank = 0; rank < all.ranks.size(); ++rank) {
    EXPECT_EQ(all.ranks[rank].threads, 4);
    for (const int cpu : all.ranks[rank].cpus) {
      used.insert(cpu);
      EXPECT_EQ(cpu / 16, all.gpus[rank].cpus[0] / 16) << "CPU " << cpu;
    }
  }
  EXPECT_EQ(used.size(), 32);
}

TEST(Allocator, AGpuWithNoCpuNearItStillGetsAnEqualShareOfItsOwn) {
  Topology node = simulated_node(2);
  node.gpus[0].cpus.resize(12);
  const Placement both = Harness(node).place({.gpus = 2});
  EXPECT_EQ(format_cpu_list(both.ranks[0].cpus), "0-7");
  EXPECT_EQ(format_cpu_list(both.ranks[1].cpus), "8-15");
}

TEST(Allocator, AGpuWhoseLeaseHasFailedIsUsedLast) {
  Harness harness(simulated_node(2));
  harness.allocator.release(std::move(harness.leases.extract(harness.ask({.gpus = 1})).mapped()),
                            true);
  EXPECT_THAT(harness.gpus_for({.gpus = 1}), ElementsAre(1));
  EXPECT_THAT(harness.gpus_for({.gpus = 1}), ElementsAre(0));
}

TEST(Allocator, ARequestWaitsToAvoidAGpuUnlessTheRunHasNoOther) {
  Harness harness(simulated_node(2));
  harness.allocator.submit(100, {.gpus = 1}, {.avoided = {{"", simulated_uuid(1)}}});
  harness.allocator.submit(101, {.gpus = 1}, {.avoided = {{"", simulated_uuid(1)}}});
  harness.decide();
  EXPECT_THAT(harness.waits.at(101), HasSubstr("other GPUs"));
  harness.allocator.node(0).set_busy(simulated_uuid(0), "is someone else's");
  harness.release(100);
  EXPECT_THAT(numbers_of(harness.leases.at(101).placement().gpus), ElementsAre(1));
}

TEST(Allocator, TheUsersThreadCountAndBindFalseAreRespected) {
  const Placement own = Harness(bridged(), {{"OMP_NUM_THREADS", "3"}}).place({.gpus = 1});
  EXPECT_FALSE(own.environment.contains("OMP_NUM_THREADS"));
  EXPECT_EQ(own.ranks[0].threads, 3);
  const Placement unbound = Harness(bridged()).place({.gpus = 1, .bind = false});
  EXPECT_THAT(unbound.ranks[0].cpus, IsEmpty());
  EXPECT_FALSE(unbound.environment.contains("OMP_NUM_THREADS"));
}

TEST(Allocator, AQuotaShrinksTheThreadCount) {
  Topology node = bridged();
  node.cpu_capacity = 16;
  EXPECT_EQ(Harness(node).place({.gpus = 1}).ranks[0].threads, 2);
}

TEST(Allocator, EveryOrdinalIsValidWithMoreRanksThanGpusOrFewer) {
  EXPECT_THAT(Harness(bridged()).place({.gpus = 4, .ranks = 1}).ordinals(), ElementsAre(0));
  const Placement crowded = Harness(bridged()).place({.gpus = 2, .ranks = 5});
  EXPECT_THAT(crowded.ordinals(), ElementsAre(0, 1, 0, 1, 0));
  EXPECT_THAT(crowded.warnings, ElementsAre(HasSubstr("NCCL")));
}

TEST(Allocator, AWaitingRequestIsRefusedOnceItsGpuIsSetAside) {
  Harness harness(simulated_node(2));
  const RequestId running = harness.ask({.gpus = 2});
  const RequestId waiting = harness.ask({.gpus = 2});
  EXPECT_TRUE(harness.allocator.node(0).set_aside(fault_of(simulated_uuid(0))));
  EXPECT_FALSE(harness.allocator.node(0).set_aside(fault_of(simulated_uuid(0))));
  harness.release(running);
  EXPECT_THAT(harness.refusals.at(waiting), HasSubstr("GPU 0 is set aside"));
  EXPECT_THAT(harness.gpus_for({.gpus = 1}), ElementsAre(1));
}

TEST(Allocator, FillsOneNodeBeforeTheNextSoThatLargeGroupsStillFit) {
  Harness harness(named({simulated_node(4), simulated_node(4)}));
  std::vector<std::string> nodes;
  for (const int gpus : {1, 2, 4, 1}) nodes.push_back(harness.place({.gpus = gpus}).node);
  EXPECT_THAT(nodes, ElementsAre("n1", "n1", "n2", "n1"));
  EXPECT_THAT(harness.waits.at(harness.ask({.gpus = 1})), HasSubstr("no room on 2 nodes"));
}

TEST(Allocator, AGroupNeverSpansNodes) {
  Harness harness(named({simulated_node(2), simulated_node(4)}));
  EXPECT_THAT(error_of<Infeasible>([&] { harness.ask({.gpus = 5}); }),
              AllOf(HasSubstr("node n2 has 4"), HasSubstr("stays within one node")));
  harness.ask({.gpus = 3});
  EXPECT_TRUE(harness.waits.contains(harness.ask({.gpus = 3})));
}

TEST(Allocator, AnEmptierNodeIsBetterThanASlowLink) {
  Harness harness(named({bridged(), bridged()}));
  for (const int gpu : {0, 2, 4, 6})
    harness.allocator.node(0).set_busy(bridged().gpus[gpu].uuid, "is someone else's");
  EXPECT_EQ(harness.place({.gpus = 2}).node, "n2");
}

TEST(Allocator, ALostNodeIsNeverGrantedAndARequestThatOnlyFitsThereIsRefused) {
  Harness harness(named({simulated_node(2), simulated_node(4)}));
  const RequestId running = harness.ask({.gpus = 4});
  const RequestId waiting = harness.ask({.gpus = 4});
  harness.allocator.lose(1);
  harness.release(running);
  EXPECT_THAT(harness.refusals.at(waiting), HasSubstr("has lost 1 node"));
  EXPECT_EQ(harness.place({.gpus = 2}).node, "n1");
  EXPECT_TRUE(harness.waits.contains(harness.ask({.gpus = 1})));
}

Topology random_node(Random& random) {
  Topology node = simulated_node(1 + static_cast<int>(random.index(random.unit() < 0.05 ? 20 : 9)));
  for (std::size_t from = 0; from < node.gpus.size(); ++from) {
    if (random.unit() < 0.2) node.gpus[from].model = "other";
    for (std::size_t to = 0; to < from; ++to) {
      node.links[from][to] = node.links[to][from] = {random.unit() < 0.3 ? 2 : 0,
                                                     static_cast<PciPath>(1 + random.index(5))};
    }
  }
  return node;
}

void expect_sound(const Harness& harness) {
  std::set<std::string> taken;
  for (const auto& [id, lease] : harness.leases) {
    const Placement& placement = lease.placement();
    std::vector<std::string> uuids;
    for (const Gpu& gpu : placement.gpus) {
      ASSERT_TRUE(taken.insert(gpu.uuid).second) << "GPU " << gpu.number << " is in two leases";
      ASSERT_EQ(gpu.model, placement.gpus[0].model);
      uuids.push_back(gpu.uuid);
    }
    ASSERT_EQ(placement.environment.at("CUDA_VISIBLE_DEVICES"), join(uuids, ","));
    for (const int ordinal : placement.ordinals())
      ASSERT_LT(static_cast<std::size_t>(ordinal), uuids.size());
  }
}

void act_at_random(Harness& harness, Random& random) {
  const std::vector<Gpu>& gpus = harness.allocator.node(0).topology().gpus;
  const std::string& some_gpu = gpus[random.index(gpus.size())].uuid;
  const double choice = random.unit();
  if (choice < 0.5) {
    error_of<Infeasible>([&] {
      harness.ask({.gpus = static_cast<int>(random.index(5)),
                   .ranks = 1 + random.index(5),
                   .cpus = random.index(12),
                   .require_nvlink = random.unit() < 0.2});
    });
  } else if (choice < 0.85 && !harness.leases.empty()) {
    harness.release(std::next(harness.leases.begin(),
                              static_cast<std::ptrdiff_t>(random.index(harness.leases.size())))
                        ->first);
  } else if (choice < 0.88) {
    harness.allocator.node(0).set_aside(fault_of(some_gpu));
  } else {
    harness.allocator.node(0).set_busy(some_gpu, random.unit() < 0.5 ? "is someone else's" : "");
  }
  harness.decide();
}

TEST(Allocator, RandomRequestsAndFaultsNeverOverbookOrLeakAGpu) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Harness harness(random_node(random));
    for (int step = 0; step < 60; ++step) {
      act_at_random(harness, random);
      ASSERT_NO_FATAL_FAILURE(expect_sound(harness));
    }
    for (const Gpu& gpu : harness.allocator.node(0).topology().gpus)
      harness.allocator.node(0).set_busy(gpu.uuid, "");
    for (harness.decide(); !harness.leases.empty();) harness.release(harness.leases.begin()->first);
    ASSERT_THAT(harness.waits, IsEmpty());
    ASSERT_EQ(harness.allocator.node(0).idle_gpus(), harness.allocator.node(0).topology().gpus);
  }
}

}  // namespace
}  // namespace corral::test
