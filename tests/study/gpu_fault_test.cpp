#include <unistd.h>

#include "scheduler/topology/cuda.h"
#include "support/fixtures.h"
#include "workers.h"

namespace corral::test {
namespace {

using ::testing::Each;

void uses_its_gpu(Trial& trial) {
  if (const auto failure = detail::try_first_gpu()) throw std::runtime_error("it does not work");
  trial.report({{"score", 1}});
}

/// On GPU 0 it reports and then hangs, as a rank does whose GPU has stopped answering.
void hangs_on_gpu_zero(Trial& trial) {
  trial.report({{"score", 1}});
  while (this_actor::gpus().at(0) == 0) ::pause();
}

/// Reports, and uses its GPU once the file "release" appears beside its study's folder.
void waits_to_use_its_gpu(Trial& trial) {
  trial.report({{"score", 1}});
  const std::filesystem::path folder = trial.folder() / "../../..";
  eventually([&] { return std::filesystem::exists(folder / "release"); });
  if (detail::try_first_gpu()) throw std::runtime_error("it does not work");
}

/// Fails on GPU 0. Trials on other GPUs wait for four failures, which make it a suspect.
void fails_on_gpu_zero(Trial& trial) {
  const std::filesystem::path failures = trial.folder() / "../../failures";
  std::filesystem::create_directories(failures);
  if (this_actor::gpus().at(0) == 0) {
    std::filesystem::create_directory(failures / std::to_string(trial.id()));
    throw std::runtime_error("the loss is not finite");
  }
  eventually([&] { return names_in(failures).size() >= 4; });
  trial.report({{"score", 1}});
}

void first_trial_blames_its_gpu(Trial& trial) {
  if (trial.id() == 0)
    throw std::runtime_error("CUDA error: all CUDA-capable devices are busy or unavailable");
  trial.report({{"score", 1}});
}

class GpuFaults : public StandInTest {
 protected:
  static void expect_all_completed_off_gpu_zero(const Outcome& run) {
    EXPECT_EQ(run.status, 0) << run.err;
    EXPECT_THAT(column<std::string>(run.json(), "trials", "state"), Each("completed"));
    EXPECT_THAT(column<std::vector<int>>(run.json(), "trials", "gpus"),
                Each(Not(::testing::Contains(0))));
  }
};

TEST_F(GpuFaults, AGpuThatAFreshProcessCannotUseIsSetAside) {
  install("bus=16 broken=1\nbus=17\n");
  const Outcome run = run_corral(run_of("uses_its_gpu", "trials: 6"), environment());
  expect_all_completed_off_gpu_zero(run);
  EXPECT_THAT(column<int>(run.json(), "trials", "attempts"), ElementsAre(2, 1, 1, 1, 1, 1));
  EXPECT_THAT(run.err, HasSubstr("GPU 0 is set aside: it fails in a fresh process too"));
}

TEST_F(GpuFaults, ATrialThatHangsOnAGpuThatNvmlFindsFaultyRunsAgainElsewhere) {
  for (const auto& [fault, words] : {std::pair("lost_at_ms=1", "has fallen off the bus"),
                                     std::pair("ecc_errors=4", "has had an uncorrectable ECC")}) {
    install("bus=16 ecc_errors=3\nbus=17\n");  // Errors from before the run do not count.
    Process run(corral_command(run_of("hangs_on_gpu_zero", "", fault)), environment());
    ASSERT_TRUE(has_reported(fault, 0));
    install(std::string("bus=16 ") + fault + "\nbus=17\n");
    const Outcome outcome = run.wait();
    expect_all_completed_off_gpu_zero(outcome);
    EXPECT_THAT(outcome.err, HasSubstr(std::string("GPU 0 is set aside: it ") + words));
  }
}

TEST_F(GpuFaults, NumericDevicesStillNameTheRightGpuAfterAnEarlierOneIsLost) {
  install(switched_gpus(3));
  Process run(corral_command(run_of("hangs_on_gpu_zero", "resources: {numeric_devices: true}")),
              environment());
  ASSERT_TRUE(has_reported("out", 0));
  install("bus=16 lost_at_ms=1\nbus=17\nbus=18\n");
  expect_all_completed_off_gpu_zero(run.wait());
}

TEST_F(GpuFaults, AnExclusiveGpuThatAnotherProgramTakesCostsNoRetryAndIsNotSetAside) {
  install("bus=16 mode=1\nbus=17 mode=1\n");
  Process run(corral_command(run_of("waits_to_use_its_gpu", "")), environment());
  ASSERT_TRUE(has_reported("out", 0));
  ASSERT_EQ(run.family("corral-rank").size(), 1);
  // CUDA has read the machine already, so a real process must take the GPU.
  const Process intruder({built("core_tests")},
                         environment({{"TEST_HOLD_GPU", "1"}, {"CUDA_VISIBLE_DEVICES", "0"}}));
  ASSERT_TRUE(eventually([&] { return intruder.err() == "holding\n"; }));
  write("release", "");
  const Outcome outcome = run.wait();
  expect_all_completed_off_gpu_zero(outcome);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("GPU 0 was taken"), Not(HasSubstr("set aside"))));
}

TEST_F(GpuFaults, FreeRetriesAreBoundedForEachTrial) {
  std::string machine;
  for (int bus = 16; bus < 24; ++bus) machine += "bus=" + std::to_string(bus) + " broken=1\n";
  install(machine);
  const Config result = run_corral(run_of("uses_its_gpu", ""), environment()).json();
  EXPECT_THAT(column<std::string>(result, "trials", "state"), ElementsAre("failed"));
  EXPECT_THAT(column<int>(result, "trials", "attempts"), ElementsAre(5));
}

TEST_F(GpuFaults, TheOnlyGpuOnWhichTrialsFailIsSetAsideAndTheyRunAgain) {
  install(switched_gpus(3));
  const Outcome run = run_corral(run_of("fails_on_gpu_zero", "trials: 30"), environment());
  expect_all_completed_off_gpu_zero(run);
  EXPECT_THAT(run.err, HasSubstr("GPU 0 is set aside: it has failed different trials"));
}

TEST_F(GpuFaults, AnErrorMessageAloneSetsNoGpuAside) {
  install(switched_gpus(8));
  const Outcome run = run_corral(
      run_of("first_trial_blames_its_gpu", "trials: 3\nmax_concurrent: 1"), environment());
  EXPECT_THAT(column<std::string>(run.json(), "trials", "state"),
              ElementsAre("failed", "completed", "completed"));
  EXPECT_THAT(column<int>(run.json(), "trials", "attempts"), ElementsAre(2, 1, 1));
  EXPECT_THAT(run.err, Not(HasSubstr("set aside")));
}

}  // namespace

void register_gpu_fault_trainables(Registry& registry) {
  registry.trainable("uses_its_gpu", uses_its_gpu)
      .trainable("hangs_on_gpu_zero", hangs_on_gpu_zero)
      .trainable("waits_to_use_its_gpu", waits_to_use_its_gpu)
      .trainable("fails_on_gpu_zero", fails_on_gpu_zero)
      .trainable("first_trial_blames_its_gpu", first_trial_blames_its_gpu);
}

}  // namespace corral::test
