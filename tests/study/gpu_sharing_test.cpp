#include <sched.h>
#include <unistd.h>

#include <csignal>

#include "actors/node/gpu_lock.h"
#include "runtime/text.h"
#include "scheduler/topology/cuda.h"
#include "scheduler/topology/shared_library.h"
#include "support/fixtures.h"
#include "workers.h"

namespace corral::test {
namespace {

/// Reports, then holds its GPUs until the file "release" appears beside its study's folder.
void holds(Trial& trial) {
  trial.report({{"score", 1}});
  eventually([&] { return std::filesystem::exists(trial.folder() / "../../../release"); });
}

void describes_itself(Trial& trial) {
  cpu_set_t mask{};
  ::sched_getaffinity(0, sizeof mask, &mask);
  const auto threads = detail::parse_number<int>(detail::get_env("OMP_NUM_THREADS").value_or(""));
  trial.report({{"score", trial.mean(trial.device().value_or(-1))},
                {"cpus", CPU_COUNT(&mask)},
                {"threads", threads.value_or(0)}});
}

void uses_device_five(Trial& /*trial*/) {
  const auto cuda = detail::SharedLibrary::open({"libcudart.so.13", "libcudart.so.12"});
  if (cuda)
    throw std::runtime_error("CUDA error: " +
                             cuda->describe("cudaGetErrorString", cuda->call("cudaSetDevice", 5)));
}

/// Reports how many GPUs CUDA shows it.
void counts_gpus(Trial& trial) {
  trial.report({{"score", detail::list_cuda_devices().by_ordinal.size()}});
}

class GpuSharing : public StandInTest {
 protected:
  static bool says(const Process& run, const std::string& text) {
    return eventually([&] { return run.err().find(text) != std::string::npos; });
  }
};

TEST_F(GpuSharing, RanksGetTheirOrdinalsBindingAndThreads) {
  install("bus=16 speed=1\nbus=17 speed=2\n");
  const Config planned = run_corral({"plan", "--gpus", "2", "--json"}, environment()).json();
  const Config first_rank(std::get<Value::Map>(
      column<std::vector<Value>>(planned, "placements", "ranks").at(0).at(0).variant()));
  const Config bound =
      run_corral(run_of("describes_itself", "resources: {gpus: 2}"), environment()).json();
  EXPECT_EQ(bound.get<double>("best.value"), 0.5) << "the mean of ordinals 0 and 1";
  EXPECT_EQ(column<int>(bound, "trials", "metrics.cpus").at(0),
            first_rank.get<std::vector<int>>("cpus").size());
  EXPECT_EQ(column<int>(bound, "trials", "metrics.threads").at(0), first_rank.get<int>("threads"));

  const Config unbound =
      run_corral(run_of("describes_itself", "resources: {gpus: 2, bind: false}", "free"),
                 environment())
          .json();
  EXPECT_EQ(column<int>(unbound, "trials", "metrics.cpus").at(0),
            run_corral({"topology", "--json"}).json().get<std::vector<int>>("cpus").size());
  EXPECT_EQ(column<int>(unbound, "trials", "metrics.threads").at(0), 0);
}

TEST_F(GpuSharing, ARankWhoseGpuHasGoneIsStoppedBeforeUserCode) {
  install(switched_gpus(2));
  // CUDA lists its devices once in a process, so only a new rank can find one gone.
  Process run(corral_command(run_of("holds", "trials: 2\nresources: {gpus: 2}\nwarm: false")),
              environment());
  ASSERT_TRUE(has_reported("out", 0));
  install(switched_gpus(1));
  write("release", "");
  const Outcome outcome = run.wait();
  EXPECT_THAT(column<int>(outcome.json(), "trials", "iterations"), ElementsAre(1, 0));
  EXPECT_THAT(outcome.err, HasSubstr("but CUDA shows it " + stand_in_uuid(16) + ";"));
  EXPECT_THAT(column<Value>(outcome.json(), "trials", "error").at(1).to_string(),
              HasSubstr("GPU 1 is set aside"));
  EXPECT_THAT(column<std::string>(outcome.json(), "trials", "state"),
              ElementsAre("completed", "pending"))
      << "too few GPUs are left, which is no fault of the trial's";
}

TEST_F(GpuSharing, AHardCodedDeviceFailsWithANoteOnTheValidOrdinals) {
  install(switched_gpus(8));
  const Outcome run =
      run_corral(run_of("uses_device_five", "resources: {gpus: 2}\nmax_failures: 2"),
                 environment({{"CUDA_VISIBLE_DEVICES", "4,5"}}));
  EXPECT_THAT(column<std::string>(run.json(), "trials", "error").at(0),
              AllOf(HasSubstr("invalid device ordinal"),
                    HasSubstr("has ordinals 0 to 1 (the node's GPUs 4,5)")));
  EXPECT_THAT(column<int>(run.json(), "trials", "attempts"), ElementsAre(1))
      << "another try could not help";
}

TEST_F(GpuSharing, TwoRunsNeverShareAGpu) {
  install(switched_gpus(3));
  const Process first(corral_command(run_of("holds", "resources: {gpus: 2}", "first")),
                      environment());
  ASSERT_TRUE(has_reported("first", 0));
  EXPECT_THAT(run_corral({"plan"}, environment()).out,
              AllOf(HasSubstr("1 trial at once"),
                    HasSubstr("each of GPUs 0,1 is held by another corral run")));

  Process second(corral_command(run_of("holds", "trials: 2", "second")), environment());
  ASSERT_TRUE(has_reported("second", 0));
  ASSERT_TRUE(says(second,
                   "trial 1 waits: it needs 1 GPU, and 0 of 3 are free; each of GPUs 0,1 is held "
                   "by another corral run"))
      << second.err();
  EXPECT_THAT(read_result(path("second")).trials.at(0).gpus, ElementsAre(2));
  ::kill(first.pid(), SIGKILL);
  ASSERT_TRUE(has_reported("second", 1));
  EXPECT_THAT(first.family("corral-rank"), IsEmpty());
  write("release", "");
  EXPECT_EQ(second.wait().status, 0);
}

TEST_F(GpuSharing, TheLockLastsUntilItsLastHolderExits) {
  install(switched_gpus(1));
  Process run(corral_command(run_of("holds", "")), environment());
  ASSERT_TRUE(has_reported("out", 0));
  detail::set_env("CORRAL_LOCK_DIR", path(""));
  const detail::GpuLocks locks(/*simulated=*/false);
  detail::unset_env("CORRAL_LOCK_DIR");
  const pid_t keeper = run.family("corral-keeper").at(0);
  const pid_t launcher = run.family("corral-launcher").at(0);
  // Each of the two would continue the keeper, if it outlived the other.
  for (const pid_t frozen : {run.pid(), launcher, keeper}) ::kill(frozen, SIGSTOP);
  ::kill(launcher, SIGKILL);
  ASSERT_TRUE(eventually([&] { return !is_alive(launcher); }));
  ::kill(run.pid(), SIGKILL);
  run.wait();
  EXPECT_TRUE(locks.is_held(stand_in_uuid(16))) << "its rank is still alive";
  ::kill(keeper, SIGCONT);
  EXPECT_TRUE(eventually([&] { return !locks.is_held(stand_in_uuid(16)); }));
  EXPECT_THAT(run.family("corral-rank"), IsEmpty());
}

TEST_F(GpuSharing, AnotherUserSeesTheLockAndCanTakeItAfterwards) {
  if (::geteuid() != 0) GTEST_SKIP() << "playing a second user needs root";
  std::filesystem::permissions(path(""),
                               std::filesystem::perms::all | std::filesystem::perms::sticky_bit);
  std::filesystem::copy(built("corral"), path("corral"));
  const Environment locks{{"CORRAL_LOCK_DIR", path("")}};
  const std::vector<std::string> as_nobody{"setpriv", "--reuid=65534", "--regid=65534",
                                           "--clear-groups"};
  const auto nobody = [&](const std::vector<std::string>& command) {
    std::vector<std::string> words = as_nobody;
    words.insert(words.end(), command.begin(), command.end());
    return Process(words, locks).wait();
  };
  Process run({"sh", "-c", R"(umask 077; exec "$@")", "sh", path("corral"), "run",
               study_file("holds"), "--simulate", "1", "--out", path("out")},
              locks);
  ASSERT_TRUE(has_reported("out", 0));
  EXPECT_THAT(nobody({path("corral"), "plan", "--simulate", "1"}).out,
              HasSubstr("held by another corral run"));
  write("release", "");
  run.wait();
  std::filesystem::copy(built("core_tests"), path("worker"));
  const Outcome theirs = nobody({path("corral"), "run", study_file("holds"), "--set",
                                 "program=worker", "--simulate", "1", "--out", path("theirs")});
  EXPECT_EQ(theirs.status, 0) << theirs.err;
}

TEST_F(GpuSharing, AGpuThatOthersFillIsSkippedAndUsedOnceFree) {
  install(
      "bus=16 used_mib=30000 processes=1\nbus=17 used_mib=600 processes=1\nbus=18 mode=1 "
      "processes=1\n");
  EXPECT_EQ(run_corral({"plan", "--json"}, environment()).json().get<int>("concurrent"), 1);
  EXPECT_EQ(run_corral({"plan", "--json", "--busy-above", "40GiB"}, environment())
                .json()
                .get<int>("concurrent"),
            2);

  Process run(corral_command(run_of("holds", "trials: 2")), environment());
  ASSERT_TRUE(says(run, "GPU 0 has more than 1 GiB in use by other programs")) << run.err();
  EXPECT_THAT(read_result(path("out")).trials.at(1).waiting_for,
              HasSubstr("GPU 2 is in exclusive mode"));
  install("bus=16\nbus=17 used_mib=70000 processes=2\nbus=18 mode=1 processes=1\n");
  ASSERT_TRUE(has_reported("out", 1));
  write("release", "");
  EXPECT_EQ(column<std::vector<int>>(run.wait().json(), "trials", "gpus"), (GpuLists{{1}, {0}}));
  EXPECT_THAT(run.family(), IsEmpty());
}

TEST_F(GpuSharing, AProgramThatInitialisesCudaOnLoadStillGivesEachRankItsGpus) {
  install(switched_gpus(4));
  const Outcome run = run_corral(run_of("counts_gpus", "trials: 2\nresources: {gpus: 2}"),
                                 environment({{"TEST_EARLY_CUDA", "1"}}));
  EXPECT_THAT(column<int>(run.json(), "trials", "metrics.score"), ElementsAre(2, 2)) << run.err;
}

TEST_F(GpuSharing, NumericDevicesCountOnlyAccessibleGpusInBusOrder) {
  install("bus=16 forbidden=1\nbus=17 speed=1\nbus=18 speed=2\nbus=19 speed=3\n");
  write("study.yaml", R"(command: [sh, -c, 'echo "score $CUDA_VISIBLE_DEVICES"']
metric: score
metric_pattern: 'score (\d+)'
mode: min
resources: {numeric_devices: true}
)");
  // A rank runs its command only once CUDA has shown it the UUID that was leased.
  const Outcome run = run_corral(
      {"run", path("study.yaml"), "--devices", "3", "--out", path("out"), "--json"}, environment());
  EXPECT_EQ(run.json().get<int>("best.value"), 2) << run.err;
}

TEST_F(GpuSharing, RanksShareAnExclusiveGpuOnlyUnderMps) {
  install("bus=16 mode=1\n");
  const std::vector<std::string> plan{"plan",
                                      study_file("holds", "resources: {gpus: 1, ranks: 2}")};
  const Outcome refused = run_corral(plan, environment());
  EXPECT_EQ(refused.status, 3);
  EXPECT_THAT(refused.err, AllOf(HasSubstr("exclusive mode"), HasSubstr("start MPS")));

  write("mps/control", "");
  install("bus=16 mode=1 processes=1\n");  // The MPS server.
  EXPECT_THAT(run_corral(plan, environment()).out, HasSubstr("1 trial at once"));
}

}  // namespace

void register_gpu_sharing_trainables(Registry& registry) {
  registry.trainable("holds", holds)
      .trainable("describes_itself", describes_itself)
      .trainable("uses_device_five", uses_device_five)
      .trainable("counts_gpus", counts_gpus);
}

}  // namespace corral::test
