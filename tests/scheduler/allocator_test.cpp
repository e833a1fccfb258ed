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

/// An Allocator that keeps what it has decided.
class Desk {
 public:
  explicit Desk(Topology node, Environment inherited = {})
      : allocator({std::move(node)}, std::move(inherited)) {}
  explicit Desk(const Nodes& nodes) : allocator(nodes) {}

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
    Desk reports(bridged());
    std::vector<int> singles;
    for (const int size : sizes) {
      const Placement placement = reports.place({.gpus = size});
      if (size == 1) singles.push_back(placement.gpus[0].number);
      EXPECT_EQ(placement.link, size == 2 ? "NV4" : "") << join(sizes);
    }
    EXPECT_EQ(singles[0] / 2, singles[1] / 2) << join(sizes);
  } while (std::ranges::next_permutation(sizes).found);
}

TEST(Allocator, AnEarlyGroupDoesNotStrandALaterOne) {
  // In the chain 0-1-2-3 the middle link is the best, and taking it would leave 0 and 3 unlinked.
  Desk reports(
      parse_topology("GPU0 GPU1 GPU2 GPU3\nGPU0 X NV2 SYS SYS\nGPU1 NV2 X NV3 SYS\nGPU2 SYS NV3 X "
                     "NV2\nGPU3 SYS SYS NV2 X\n"));
  EXPECT_THAT(reports.gpus_for({.gpus = 2}), ElementsAre(0, 1));
  EXPECT_THAT(reports.gpus_for({.gpus = 2}), ElementsAre(2, 3));
}

TEST(Allocator, RequireNvlinkWaitsRatherThanTakeASlowPair) {
  Topology node = bridged();
  node.keep({true, true, true, false, true, false, false, false});
  Desk reports(node);
  const RequestId first = reports.ask({.gpus = 2});
  const RequestId picky = reports.ask({.gpus = 2, .require_nvlink = true});
  EXPECT_THAT(reports.waits.at(picky), HasSubstr("NVLinks"));
  reports.release(first);
  EXPECT_EQ(reports.leases.at(picky).placement().link, "NV4");
  EXPECT_THAT(reports.place({.gpus = 2}).warnings, ElementsAre(HasSubstr("slow link (SYS)")));
  EXPECT_THAT(error_of<Infeasible>([&] { reports.ask({.gpus = 3, .require_nvlink = true}); }),
              HasSubstr("joined by NVLink"));
}

TEST(Allocator, AGroupDoesNotMixModelsUnlessAllowed) {
  Topology node = simulated_node(4);
  for (const int small : {0, 2}) {
    node.gpus[small].model = "small";
    node.gpus[small].memory_bytes = 16 * kGiB;
  }
  EXPECT_THAT(Desk(node).gpus_for({.gpus = 2}), ElementsAre(1, 3));
  EXPECT_THAT(error_of<Infeasible>([&] { Desk(node).ask({.gpus = 3}); }), HasSubstr("mix_models"));
  EXPECT_EQ(Desk(node).gpus_for({.gpus = 3, .mix_models = true}).size(), 3);

  Desk reports(node);
  EXPECT_THAT(reports.gpus_for({.gpus = 2, .gpu_memory_bytes = 40 * kGiB}), ElementsAre(1, 3));
  EXPECT_TRUE(reports.waits.contains(reports.ask({.gpus = 1, .gpu_memory_bytes = 40 * kGiB})));
  EXPECT_THAT(
      error_of<Infeasible>([&] { reports.ask({.gpus = 1, .gpu_memory_bytes = 90 * kGiB}); }),
      AllOf(HasSubstr("90 GiB"), HasSubstr("80 GiB")));
}

TEST(Allocator, ALargeRequestIsNotStarvedBySmallOnes) {
  Desk reports(simulated_node(4));
  const RequestId running = reports.ask({.gpus = 1});
  const RequestId large = reports.ask({.gpus = 4});
  const RequestId small = reports.ask({.gpus = 1});
  EXPECT_THAT(reports.waits.at(large), HasSubstr("needs 4 GPUs, and 3 of 4 are free"));
  EXPECT_THAT(reports.waits.at(small), HasSubstr("earlier request"));
  EXPECT_TRUE(reports.leases.contains(reports.ask({.cpus = 1})))
      << "it wants nothing that the large one does";
  reports.release(running);
  EXPECT_TRUE(reports.leases.contains(large));
  EXPECT_FALSE(reports.leases.contains(small));
}

TEST(Allocator, CpusAndMemoryLimitHowManyRun) {
  Desk reports(simulated_node(2));
  reports.ask({.cpus = 10, .memory_bytes = 200 * kGiB});
  EXPECT_THAT(reports.waits.at(reports.ask({.cpus = 7})),
              HasSubstr("needs 7 CPUs, and 6 of 16 are free"));
  EXPECT_THAT(reports.waits.at(reports.ask({.memory_bytes = 100 * kGiB})),
              HasSubstr("56 GiB is free"));
}

TEST(Allocator, RanksAreBoundNearTheirGpuWithThreadsToMatch) {
  Desk reports(parse_topology(two_socket_xml()));
  reports.ask({.gpus = 4});
  const Placement far = reports.place({.gpus = 4, .ranks = 2});
  EXPECT_THAT(far.ranks[0].cpus, ElementsAre(4, 6));
  EXPECT_THAT(far.ranks[1].cpus, ElementsAre(5, 7));
  EXPECT_EQ(far.environment.at("OMP_NUM_THREADS"), "2");

  const Placement reserved = Desk(bridged()).place({.gpus = 2, .cpus = 6});
  EXPECT_THAT(reserved.ranks[1].cpus, ElementsAre(8, 9, 10));
  EXPECT_EQ(reserved.ranks[1].threads, 3);
}

/// One socket after the other has four NUMA nodes of 4 CPUs, and GPUs are near the odd ones.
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
  const Placement all = Desk(dgx_a100()).place({.gpus = 8});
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
  const Placement both = Desk(node).place({.gpus = 2});
  EXPECT_EQ(format_cpu_list(both.ranks[0].cpus), "0-7");
  EXPECT_EQ(format_cpu_list(both.ranks[1].cpus), "8-15");
}

TEST(Allocator, AGpuWhoseLeaseHasFailedIsUsedLast) {
  Desk reports(simulated_node(2));
  reports.allocator.release(std::move(reports.leases.extract(reports.ask({.gpus = 1})).mapped()),
                            true);
  EXPECT_THAT(reports.gpus_for({.gpus = 1}), ElementsAre(1));
  EXPECT_THAT(reports.gpus_for({.gpus = 1}), ElementsAre(0));
}

TEST(Allocator, ARequestWaitsToAvoidAGpuUnlessTheRunHasNoOther) {
  Desk reports(simulated_node(2));
  reports.allocator.submit(100, {.gpus = 1}, {.avoided = {{"", simulated_uuid(1)}}});
  reports.allocator.submit(101, {.gpus = 1}, {.avoided = {{"", simulated_uuid(1)}}});
  reports.decide();
  EXPECT_THAT(reports.waits.at(101), HasSubstr("other GPUs"));
  reports.allocator.node(0).set_busy(simulated_uuid(0), "is someone else's");
  reports.release(100);
  EXPECT_THAT(numbers_of(reports.leases.at(101).placement().gpus), ElementsAre(1));
}

TEST(Allocator, TheUsersThreadCountAndBindFalseAreRespected) {
  const Placement own = Desk(bridged(), {{"OMP_NUM_THREADS", "3"}}).place({.gpus = 1});
  EXPECT_FALSE(own.environment.contains("OMP_NUM_THREADS"));
  EXPECT_EQ(own.ranks[0].threads, 3);
  const Placement unbound = Desk(bridged()).place({.gpus = 1, .bind = false});
  EXPECT_THAT(unbound.ranks[0].cpus, IsEmpty());
  EXPECT_FALSE(unbound.environment.contains("OMP_NUM_THREADS"));
}

TEST(Allocator, AQuotaShrinksTheThreadCount) {
  Topology node = bridged();
  node.cpu_capacity = 16;
  EXPECT_EQ(Desk(node).place({.gpus = 1}).ranks[0].threads, 2);
}

TEST(Allocator, EveryOrdinalIsValidWithMoreRanksThanGpusOrFewer) {
  EXPECT_THAT(Desk(bridged()).place({.gpus = 4, .ranks = 1}).ordinals(), ElementsAre(0));
  const Placement crowded = Desk(bridged()).place({.gpus = 2, .ranks = 5});
  EXPECT_THAT(crowded.ordinals(), ElementsAre(0, 1, 0, 1, 0));
  EXPECT_THAT(crowded.warnings, ElementsAre(HasSubstr("NCCL")));
}

TEST(Allocator, AWaiterIsRefusedOnceItsGpuIsSetAside) {
  Desk reports(simulated_node(2));
  const RequestId running = reports.ask({.gpus = 2});
  const RequestId waiting = reports.ask({.gpus = 2});
  EXPECT_TRUE(reports.allocator.node(0).set_aside(fault_of(simulated_uuid(0))));
  EXPECT_FALSE(reports.allocator.node(0).set_aside(fault_of(simulated_uuid(0))));
  reports.release(running);
  EXPECT_THAT(reports.refusals.at(waiting), HasSubstr("GPU 0 is set aside"));
  EXPECT_THAT(reports.gpus_for({.gpus = 1}), ElementsAre(1));
}

TEST(Allocator, FillsOneNodeBeforeTheNextSoThatLargeGroupsStillFit) {
  Desk reports(named({simulated_node(4), simulated_node(4)}));
  std::vector<std::string> nodes;
  for (const int gpus : {1, 2, 4, 1}) nodes.push_back(reports.place({.gpus = gpus}).node);
  EXPECT_THAT(nodes, ElementsAre("n1", "n1", "n2", "n1"));
  EXPECT_THAT(reports.waits.at(reports.ask({.gpus = 1})), HasSubstr("no room on 2 nodes"));
}

TEST(Allocator, AGroupNeverSpansNodes) {
  Desk reports(named({simulated_node(2), simulated_node(4)}));
  EXPECT_THAT(error_of<Infeasible>([&] { reports.ask({.gpus = 5}); }),
              AllOf(HasSubstr("node n2 has 4"), HasSubstr("stays within one node")));
  reports.ask({.gpus = 3});
  EXPECT_TRUE(reports.waits.contains(reports.ask({.gpus = 3})));
}

TEST(Allocator, AnEmptierNodeIsBetterThanASlowLink) {
  Desk reports(named({bridged(), bridged()}));
  for (const int gpu : {0, 2, 4, 6})
    reports.allocator.node(0).set_busy(bridged().gpus[gpu].uuid, "is someone else's");
  EXPECT_EQ(reports.place({.gpus = 2}).node, "n2");
}

TEST(Allocator, ALostNodeIsNeverGrantedAndWhatOnlyItFitsIsRefused) {
  Desk reports(named({simulated_node(2), simulated_node(4)}));
  const RequestId running = reports.ask({.gpus = 4});
  const RequestId waiting = reports.ask({.gpus = 4});
  reports.allocator.lose(1);
  reports.release(running);
  EXPECT_THAT(reports.refusals.at(waiting), HasSubstr("has lost 1 node"));
  EXPECT_EQ(reports.place({.gpus = 2}).node, "n1");
  EXPECT_TRUE(reports.waits.contains(reports.ask({.gpus = 1})));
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

void expect_sound(const Desk& reports) {
  std::set<std::string> taken;
  for (const auto& [id, lease] : reports.leases) {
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

void act_at_random(Desk& reports, Random& random) {
  const std::vector<Gpu>& gpus = reports.allocator.node(0).topology().gpus;
  const std::string& some_gpu = gpus[random.index(gpus.size())].uuid;
  const double choice = random.unit();
  if (choice < 0.5) {
    error_of<Infeasible>([&] {
      reports.ask({.gpus = static_cast<int>(random.index(5)),
                   .ranks = 1 + random.index(5),
                   .cpus = random.index(12),
                   .require_nvlink = random.unit() < 0.2});
    });
  } else if (choice < 0.85 && !reports.leases.empty()) {
    reports.release(std::next(reports.leases.begin(),
                              static_cast<std::ptrdiff_t>(random.index(reports.leases.size())))
                        ->first);
  } else if (choice < 0.88) {
    reports.allocator.node(0).set_aside(fault_of(some_gpu));
  } else {
    reports.allocator.node(0).set_busy(some_gpu, random.unit() < 0.5 ? "is someone else's" : "");
  }
  reports.decide();
}

TEST(Allocator, NoHistoryOverbooksAGpuOrLosesOne) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    Desk reports(random_node(random));
    for (int step = 0; step < 60; ++step) {
      act_at_random(reports, random);
      ASSERT_NO_FATAL_FAILURE(expect_sound(reports));
    }
    for (const Gpu& gpu : reports.allocator.node(0).topology().gpus)
      reports.allocator.node(0).set_busy(gpu.uuid, "");
    for (reports.decide(); !reports.leases.empty();) reports.release(reports.leases.begin()->first);
    ASSERT_THAT(reports.waits, IsEmpty());
    ASSERT_EQ(reports.allocator.node(0).idle_gpus(), reports.allocator.node(0).topology().gpus);
  }
}

}  // namespace
}  // namespace corral::test
