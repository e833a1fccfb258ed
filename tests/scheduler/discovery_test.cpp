#include "scheduler/topology/cgroup.h"
#include "scheduler/topology/topology_file.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

/// Runs the real probe, in the real program, against the stand-in libraries.
class Discovery : public StandInTest {
 protected:
  Outcome corral(const std::vector<std::string>& arguments, const Environment& extra = {}) const {
    return run_corral(arguments, environment(extra));
  }

  Topology discover(const Environment& extra = {}) const {
    const Outcome outcome = corral({"topology", "--json"}, extra);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_topology_json(outcome.out);
  }

  Topology with_visible(const std::string& list) const {
    return discover({{"CUDA_VISIBLE_DEVICES", list}});
  }
};

TEST_F(Discovery, JoinsCudaNvmlAndHwlocThoughTheirNumberingsDisagree) {
  // CUDA's order is buses 21, 16, 20, 17; NVML's is 16, 17, 20, 21; hwloc knows four more.
  install(
      "bus=16 speed=3 peer=17 peer_links=4\nbus=17 speed=1 peer=16 peer_links=4 mode=1\n"
      "bus=20 speed=2 gib=40\nbus=21 speed=4 gib=40\n");
  const Topology node = discover({{"HWLOC_XMLFILE", write("hwloc.xml", two_socket_xml())}});
  ASSERT_THAT(numbers_of(node.gpus), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(node.gpus[1].uuid, stand_in_uuid(17));
  EXPECT_TRUE(node.gpus[1].exclusive);
  EXPECT_EQ(node.gpus[3].model, "Stand-in 40GB");
  EXPECT_EQ(node.gpus[3].memory_bytes, 40ULL << 30U);
  EXPECT_EQ(node.gpus[3].numa, 1);
  EXPECT_THAT(node.gpus[3].cpus, ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(node.links[0][1].name() + node.links[1][2].name() + node.links[2][3].name(),
            "NV4SYSPIX");
}

TEST_F(Discovery, CountsLinksThroughNvSwitchAlsoOnHopper) {
  install("bus=16 switch_links=18 hopper=1\nbus=17 switch_links=18 hopper=1\n");
  EXPECT_EQ(discover().links.at(0).at(1).name(), "NV18");
}

TEST_F(Discovery, UsesOnlyWhatCudaVisibleDevicesShows) {
  install(switched_gpus(8));
  EXPECT_THAT(numbers_of(with_visible("4,5,6,7").gpus), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(with_visible("4,5,6,7").notes, IsEmpty());
  EXPECT_THAT(numbers_of(with_visible(stand_in_uuid(22) + ",GPU-12ab").gpus), ElementsAre(2, 6));
  const Outcome plan =
      corral({"plan", "--gpus", "2", "--json"}, {{"CUDA_VISIBLE_DEVICES", "4,5,6,7"}});
  EXPECT_EQ(column<std::vector<int>>(plan.json(), "placements", "gpus"),
            (GpuLists{{4, 5}, {6, 7}}));
}

TEST_F(Discovery, NamesTheBadEntryOfCudaVisibleDevices) {
  install(switched_gpus(8));
  const Topology node = with_visible("0,1,8,2");
  EXPECT_THAT(numbers_of(node.gpus), ElementsAre(0, 1));
  EXPECT_THAT(node.notes, ElementsAre(HasSubstr("entry '8'")));
  EXPECT_THAT(with_visible("GPU-1").notes.at(0),
              AllOf(HasSubstr("entry 'GPU-1'"), HasSubstr(stand_in_uuid(23) + " (GPU 7)")));
  EXPECT_THAT(corral({"plan", "--devices", "GPU-1"}).err,
              HasSubstr(stand_in_uuid(23) + " (GPU 7)"));
  EXPECT_THAT(with_visible("0,1,0").notes.at(0), HasSubstr("'0' twice"));
}

TEST_F(Discovery, ACudaVisibleDevicesThatHidesAllGpusGetsAHint) {
  install(switched_gpus(8));
  for (const char* list : {"", "-1", "NoDevFiles"}) {
    const Outcome outcome = corral({"plan", "--gpus", "1"}, {{"CUDA_VISIBLE_DEVICES", list}});
    EXPECT_EQ(outcome.status, 3) << list;
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("has 0"), HasSubstr("hides every GPU; unset it")))
        << list;
  }
}

TEST_F(Discovery, ADisplayCardFirstOnTheBusChangesNothing) {
  install("bus=1 gib=4 display=1 used_mib=300\n" + switched_gpus(4));
  for (const char* order : {"FASTEST_FIRST", "PCI_BUS_ID"}) {
    const Config pairs =
        corral({"plan", "--gpus", "2", "--json"}, {{"CUDA_DEVICE_ORDER", order}}).json();
    EXPECT_EQ(column<std::vector<int>>(pairs, "placements", "gpus"), (GpuLists{{1, 2}, {3, 4}}))
        << order;
    EXPECT_EQ(column<std::string>(pairs, "placements", "env.CUDA_VISIBLE_DEVICES").at(0),
              stand_in_uuid(16) + "," + stand_in_uuid(17));
    EXPECT_EQ(corral({"plan", "--gpus", "1", "--json"}, {{"CUDA_DEVICE_ORDER", order}})
                  .json()
                  .get<int>("concurrent"),
              4);
  }
  EXPECT_EQ(corral({"plan", "--devices", "0"}).status, 0);
}

TEST_F(Discovery, AContainerWithOneOfEightGpusHasACapacityOfOne) {
  std::string machine;
  for (int bus = 16; bus < 24; ++bus)
    machine += "bus=" + std::to_string(bus) + (bus == 21 ? "\n" : " forbidden=1\n");
  install(machine);
  const Environment host{{"HWLOC_XMLFILE", write("hwloc.xml", two_socket_xml())}};
  EXPECT_THAT(numbers_of(discover(host).gpus), ElementsAre(5));
  EXPECT_THAT(corral({"plan", "--gpus", "2"}, host).err,
              HasSubstr("needs 2 GPUs, and this node has 1"));
}

TEST_F(Discovery, MigSlicesServeSingleTrialsAndNoGroup) {
  install("bus=16 slices=3\n");
  const Config singles = corral({"plan", "--gpus", "1", "--json"}).json();
  EXPECT_THAT(column<std::string>(singles, "placements", "env.CUDA_VISIBLE_DEVICES"),
              ElementsAre(::testing::EndsWith("01"), ::testing::StartsWith("MIG-"),
                          ::testing::EndsWith("03")));
  EXPECT_EQ(corral({"run", study_file("counts", "trials: 3\nstop: {iterations: 1}"), "--out",
                    path("out")})
                .status,
            0);
  const Outcome group = corral({"plan", "--gpus", "2"});
  EXPECT_EQ(group.status, 3);
  EXPECT_THAT(group.err, HasSubstr("MIG slices"));
  EXPECT_EQ(with_visible("MIG-10abcdef-0000-0000-0000-000000000002").gpus.size(), 1);
}

TEST_F(Discovery, WholeGpusThatASliceHidesAreMentioned) {
  install("bus=16 slices=2\nbus=17\nbus=18\n");
  EXPECT_THAT(corral({"plan", "--gpus", "2"}).err,
              HasSubstr("set CUDA_VISIBLE_DEVICES to the UUIDs of whole GPUs"));
  EXPECT_THAT(numbers_of(with_visible(stand_in_uuid(17) + "," + stand_in_uuid(18)).gpus),
              ElementsAre(1, 2));
}

TEST_F(Discovery, ADesktopDoesNotBlockItsGpu) {
  install("bus=16 gib=24 display=1 used_mib=1500\n");
  EXPECT_EQ(corral({"plan", "--json"}).json().get<int>("concurrent"), 1);
}

TEST_F(Discovery, AProhibitedGpuIsLeftOutWithTheReason) {
  install("bus=16 mode=2\nbus=17\n");
  EXPECT_THAT(numbers_of(discover().gpus), ElementsAre(1));
  EXPECT_THAT(discover().notes, ElementsAre(HasSubstr("prohibited")));
}

TEST_F(Discovery, GoesOnWithoutNvmlAndSaysSo) {
  install("nvml_error=9\nbus=16 speed=1\nbus=17 speed=2\n");
  const Topology node = discover({{"HWLOC_XMLFILE", write("hwloc.xml", two_socket_xml())}});
  EXPECT_EQ(node.gpus.at(0).uuid, stand_in_uuid(16));
  EXPECT_EQ(node.links[0].at(1).name(), "PIX");
  EXPECT_THAT(node.notes, ElementsAre(HasSubstr("NVML is unavailable (Driver Not Loaded)")));
}

TEST_F(Discovery, AProbeThatHangsOrCrashesIsAClearError) {
  install("hang=1\n");
  const Outcome hung = corral({"topology"}, {{"CORRAL_PROBE_TIMEOUT", "0.3"}});
  EXPECT_EQ(hung.status, 1);
  EXPECT_THAT(hung.err, HasSubstr("did not answer within 0.3 s"));
  install("crash=1\n");
  EXPECT_THAT(corral({"topology"}).err, HasSubstr("the GPU probe was killed by signal 9"));
}

TEST_F(Discovery, TheDoctorGivesARemedyForEachFinding) {
  install(switched_gpus(2));
  EXPECT_EQ(corral({"doctor"}).status, 0);
  install("cuda_error=802\n" + switched_gpus(2));
  const Outcome outcome = corral({"doctor", "--json"}, {{"CUDA_VISIBLE_DEVICES", ""}});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(column<std::string>(outcome.json(), "findings", "check"),
              ::testing::IsSupersetOf({"driver", "visibility", "nccl", "/dev/shm", "limits"}));
  const auto levels = column<std::string>(outcome.json(), "findings", "level");
  const auto remedies = column<Value>(outcome.json(), "findings", "remedy");
  for (std::size_t i = 0; i < levels.size(); ++i)
    EXPECT_EQ(levels[i] == "ok", remedies[i] == Value()) << i;
  EXPECT_THAT(outcome.out, HasSubstr("start nvidia-fabricmanager"));
}

TEST_F(Discovery, UsesTheDriverAndIgnoresAToolkitsRuntimeIfTrialsHaveNoRuntime) {
  // The stand-in runtime is on LD_LIBRARY_PATH, as a toolkit's would be, and too new for the
  // driver.
  install("driver=12040\nbus=16 gib=40\nbus=17 mode=1\n");
  const Environment only_a_driver{{"LD_PRELOAD", ""}, {"CORRAL_CUDART", ""}};
  const Topology node = discover(only_a_driver);
  ASSERT_THAT(numbers_of(node.gpus), ElementsAre(0, 1));
  EXPECT_THAT(node.notes, IsEmpty());
  EXPECT_EQ(node.gpus[0].uuid, stand_in_uuid(16));
  EXPECT_EQ(node.gpus[0].model, "Stand-in 40GB");
  EXPECT_EQ(node.gpus[0].memory_bytes, 40ULL << 30U);
  EXPECT_TRUE(node.gpus[1].exclusive);
  EXPECT_EQ(corral(run_of("counts", "stop: {iterations: 1}"), only_a_driver).status, 0);
}

TEST_F(Discovery, TheDoctorComparesTheTrialsRuntimeWithTheDriver) {
  install(switched_gpus(1));
  EXPECT_THAT(corral({"doctor"}).out,
              HasSubstr("trials use CUDA 13.0, and the driver is made for CUDA 13.0"));
  install("driver=12040\n" + switched_gpus(1));
  const Outcome outcome = corral({"doctor"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("the driver is made for CUDA 12.4"),
                                 HasSubstr("install a PyTorch for CUDA 12")));
  EXPECT_THAT(discover().notes, ElementsAre(HasSubstr("cudaGetDeviceCount gave error 35")));
}

using HostLimits = ScratchTest;

TEST_F(HostLimits, TheAffinityMaskLimitsTheCpus) {
  const int cpu = run_corral({"topology", "--json"}).json().get<std::vector<int>>("cpus").back();
  const Config node =
      Process({"taskset", "-c", std::to_string(cpu), built("corral"), "topology", "--json"})
          .wait()
          .json();
  EXPECT_THAT(node.get<std::vector<int>>("cpus"), ElementsAre(cpu));
  EXPECT_EQ(node.get<int>("cpu_capacity"), 1);
}

TEST_F(HostLimits, TheTightestCgroupCountsUnderEitherVersion) {
  write("2/proc/self/cgroup", "0::/job/step\n");
  write("2/sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  write("2/sys/fs/cgroup/job/memory.max", "1000\n");
  write("2/sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  write("2/sys/fs/cgroup/job/step/memory.max", "2000\n");
  EXPECT_EQ(read_cgroup_limits(path("2")).cpus, 3);
  EXPECT_EQ(read_cgroup_limits(path("2")).memory_bytes, 1000);

  write("1/proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
  write("1/sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  write("1/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  write("1/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(read_cgroup_limits(path("1")).cpus, std::nullopt);
  EXPECT_EQ(read_cgroup_limits(path("1")).memory_bytes, 4096);
}

}  // namespace
}  // namespace corral::test
