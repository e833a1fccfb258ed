#include "scheduler/topology/topology_file.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

class DryRunTest : public ScratchTest {
 protected:
  static Outcome plan(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"plan", "--simulate", "8"});
    return run_corral(arguments);
  }

  static void expect_exit(int status, const std::vector<std::string>& arguments,
                          const std::string& message) {
    const Outcome outcome = plan(arguments);
    EXPECT_EQ(outcome.status, status) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
};

TEST_F(DryRunTest, ShowsEachTrialsGpusOrdinalsLinkNumaCpusAndEnvironment) {
  const Config json = run_corral({"plan", "--gpus", "2", "--json", "--topology",
                                  write("node", bridged_pairs_matrix())})
                          .json();
  EXPECT_TRUE(json.get<bool>("feasible"));
  EXPECT_EQ(json.get<int>("concurrent"), 4);
  EXPECT_EQ(column<std::vector<int>>(json, "placements", "gpus"),
            (GpuLists{{0, 1}, {2, 3}, {4, 5}, {6, 7}}));
  EXPECT_EQ(column<std::vector<int>>(json, "placements", "ordinals"), GpuLists(4, {0, 1}));
  EXPECT_EQ(column<std::vector<int>>(json, "placements", "numa"), (GpuLists{{0}, {0}, {1}, {1}}));
  EXPECT_EQ(column<std::string>(json, "placements", "link").at(3), "NV4");
  EXPECT_EQ(detail::format_cpu_list(column<std::vector<int>>(json, "placements", "cpus").at(2)),
            "16-31");
  EXPECT_EQ(column<std::string>(json, "placements", "env.CORRAL_GPUS").at(1), "2,3");
}

TEST_F(DryRunTest, ThreeGpuTrialsLeaveTwoIdle) {
  const Config json = plan({"--gpus", "3", "--trials", "5", "--json"}).json();
  EXPECT_EQ(json.get<int>("concurrent"), 2);
  EXPECT_EQ(json.get<std::vector<int>>("idle_gpus").size(), 2);
  EXPECT_EQ(json.get<std::string>("waiting_for"), "needs 3 GPUs, and 2 of 8 are free");
  EXPECT_THAT(plan({"--gpus", "3"}).out,
              AllOf(HasSubstr("Simulated"), HasSubstr("2 trials at once. Idle GPUs: 3,7")));
}

TEST_F(DryRunTest, NodesPreviewsAnAllocation) {
  const Config json = plan({"--gpus", "3", "--nodes", "2", "--json"}).json();
  EXPECT_THAT(column<std::string>(json, "placements", "node"), ElementsAre("n1", "n1", "n2", "n2"));
  EXPECT_EQ(column<std::vector<int>>(json, "nodes", "idle_gpus"), GpuLists(2, {3, 7}));
  EXPECT_THAT(plan({"--gpus", "3", "--nodes", "2"}).out,
              HasSubstr("4 trials at once on 2 nodes. Idle GPUs: 3,7 of n1; 3,7 of n2."));
  EXPECT_EQ(dry_run(Resources{.gpus = 1}, {.simulate = 8}, std::nullopt, 130).placements.size(),
            1040);
  expect_exit(3, {"--gpus", "16", "--nodes", "2"}, "A group stays within one node");
  expect_exit(2, {"--nodes", "0"}, "from 1 to 1024");
}

TEST_F(DryRunTest, AnInfeasibleRequestExitsWithThreeAndGivesNeedAndCapacity) {
  expect_exit(3, {"--gpus", "9"}, "needs 9 GPUs, and the simulated node has 8");
  expect_exit(3, {"--cpus", "65"}, "needs 65 CPUs, and the node lets corral use 64");
  expect_exit(3, {"--set", "resources.memory=2TiB"},
              "needs 2 TiB of memory, and the node lets corral use 1 TiB");
  expect_exit(
      3, {study_file("counts", "resources: {gpus: {param: n}}\nspace: {n: {choice: [1, 16]}}")},
      "needs 16 GPUs");
  EXPECT_FALSE(plan({"--gpus", "9", "--json"}).json().get<bool>("feasible"));
}

TEST_F(DryRunTest, AnInvalidRequestExitsWithTwoAndSaysWhy) {
  expect_exit(2, {"--gpus", "1.5"}, "whole GPUs");
  expect_exit(2, {"--gpus", "0.001"}, "the least share is 0.01");
  expect_exit(2, {"--gpus", "-1"}, "-1 is negative");
  expect_exit(2, {study_file("counts", "resources: {gpus: 1.5}")},
              "counts.yaml:5: resources.gpus: 1.5 is a fraction");
  expect_exit(2, {study_file("counts", "resources: {gpus: -1}")}, "-1 is negative");
  expect_exit(2, {"--devices", "0,8"}, "'8' is not a usable GPU");
  expect_exit(2, {"--devices", "0,,1"}, "'' is not a usable GPU");
  expect_exit(2, {"--devices", "1,2,1"}, "names GPU 1 a second time");
  expect_exit(2, {"--devices", "GPU-0000"}, "give more of it");
  expect_exit(2, {"--topology", "node.txt"}, "give one of them");
}

TEST_F(DryRunTest, DevicesPicksByNumberRangeOrUuid) {
  const Config json =
      plan({"--gpus", "4", "--json", "--devices", "1, 4-5," + detail::simulated_uuid(7)}).json();
  EXPECT_EQ(column<std::vector<int>>(json, "placements", "gpus"), (GpuLists{{1, 4, 5, 7}}));
}

TEST_F(DryRunTest, RunsOnDifferentDevicesGetDifferentCpus) {
  const auto cpus_for = [](const char* devices) {
    return detail::format_cpu_list(
        dry_run(Resources{.gpus = 1}, {.simulate = 8, .devices = devices})
            .placements.at(0)
            .ranks.at(0)
            .cpus);
  };
  EXPECT_EQ(cpus_for("0"), "0-7");
  EXPECT_EQ(cpus_for("2"), "16-23");
}

TEST_F(DryRunTest, AGpuStudyWithoutGpusGivesCudasReasonAndPointsToSimulate) {
  const Outcome outcome = run_corral({"run", study_file("counts"), "--out", path("out")},
                                     {{"CUDA_VISIBLE_DEVICES", "-1"}});
  EXPECT_EQ(outcome.status, 3);
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("needs 1 GPU, and this node has 0"), HasSubstr("--simulate"),
                    ::testing::AnyOf(HasSubstr("cudaGetDeviceCount gave error"),
                                     HasSubstr("cuInit gave error"),
                                     HasSubstr("(libcuda) was not found"))));
  EXPECT_FALSE(std::filesystem::exists(path("out")));
}

TEST_F(DryRunTest, WarnsOfASmallDevShm) {
  detail::Topology node = detail::simulated_node(2);
  node.dev_shm_bytes = 64 << 20;
  const std::string file = write("node.json", detail::format_topology_json(node));
  EXPECT_THAT(dry_run(Resources{.gpus = 2}, {.topology = file}).warnings,
              ElementsAre(HasSubstr("/dev/shm has 64 MiB")));
  EXPECT_THAT(dry_run(Resources{.gpus = 1}, {.topology = file}).warnings, IsEmpty());
}

TEST_F(DryRunTest, ChecksTheProgramAndTheTrainable) {
  expect_exit(2, {study_file("count")}, "has no trainable 'count'; it registers: ");
  expect_exit(2, {study_file("counts"), "--set", "program=absent"}, "absent: No such file");
  expect_exit(2, {study_file("counts"), "--set", "program=/bin/true"},
              "must begin with corral::main()");
  const Outcome elsewhere = run_corral({"plan", study_file("counts"), "--set", "program=absent",
                                        "--topology", write("node", bridged_pairs_matrix())});
  EXPECT_EQ(elsewhere.status, 0);
  EXPECT_THAT(elsewhere.out, HasSubstr("is not on this machine"));
}

TEST_F(DryRunTest, WritesNothingAndAgreesWithTheRun) {
  const std::string file = study_file("counts",
                                      "trials: 3\nseed: 4\nresources: {gpus: {param: n}}\nspace: "
                                      "{n: {int: [1, 2]}}\nstop: {iterations: 50}");
  const std::string node = write("node", bridged_pairs_matrix());
  const Config planned =
      run_corral({"run", file, "--topology", node, "--out", path("out"), "--json", "--dry-run"})
          .json();
  EXPECT_FALSE(std::filesystem::exists(path("out")));
  const Config ran =
      run_corral({"run", file, "--topology", node, "--out", path("out"), "--json"}).json();
  EXPECT_EQ(column<Value>(planned, "placements", "config"), column<Value>(ran, "trials", "config"));
  EXPECT_EQ(column<Value>(planned, "placements", "gpus").at(0),
            column<Value>(ran, "trials", "gpus").at(0));
  const auto sizes = column<int>(ran, "trials", "config.n");
  for (std::size_t i = 0; i < sizes.size(); ++i)
    EXPECT_EQ(column<std::vector<int>>(ran, "trials", "gpus")[i].size(), sizes[i]);
}

}  // namespace
}  // namespace corral::test
