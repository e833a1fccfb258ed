#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "runtime/process/child.h"
#include "study/store/database.h"
#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

namespace corral::test {
namespace {

namespace fs = std::filesystem;
using detail::Database;
using detail::get_env;

/// A random walk. It hangs at the iteration in the variable HALT_AT, and sleeps in each iteration
/// if SLOWLY is set.
void drifts(Trial& trial) {
  std::mt19937_64 engine(trial.seed() + trial.rank());
  double weight = 0;
  trial.track("engine", engine, Scope::per_rank);
  trial.track("weight", weight);
  if (trial.config().get("broken", false) && trial.id() % 2 == 1) throw std::runtime_error("a bug");
  while (true) {
    if (get_env("HALT_AT") == std::to_string(trial.iteration())) ::pause();
    if (get_env("SLOWLY")) std::this_thread::sleep_for(10ms);
    weight += trial.mean(static_cast<double>(engine() % 1000)) * trial.config().get("x", 1.0);
    trial.report({{"score", -weight}});
  }
}

/// The trainable of the stored studies in formats/, so its state must keep its form.
void tallies(Trial& trial) {
  double total = 0;
  auto own = static_cast<double>(trial.seed() % 10) + trial.rank();
  trial.track("total", total);
  trial.track("own", own, Scope::per_rank);
  while (true) {
    if (get_env("SLOWLY")) std::this_thread::sleep_for(100ms);
    total += trial.mean(++own) * trial.config().get<double>("x");
    trial.report({{"score", -total}});
  }
}

class Resume : public ScratchTest {
 protected:
  std::vector<std::string> run_line(const std::string& rest, const std::string& out = "out") const {
    return {"run", study_file("drifts", rest), "--simulate", "2", "--out", path(out)};
  }

  Outcome resume(std::vector<std::string> flags = {}, const std::string& out = "out") const {
    flags.insert(flags.begin(), {"resume", path(out)});
    return run_corral(flags);
  }

  StudyResult result(const std::string& out = "out") const { return read_result(path(out)); }

  /// Trial 0's iterations, or 0 if there are no records yet.
  std::int64_t iterations() const {
    try {
      return result().trials.at(0).iterations;
    } catch (const std::exception&) {
      return 0;
    }
  }

  /// Leaves a study that was killed at iteration 7, with checkpoints of 3 and 6.
  void kill_at_seven() const {
    Process driver(corral_command(run_line(kNine)), {{"HALT_AT", "7"}});
    ASSERT_TRUE(eventually([&] {
      return iterations() == 7 && Database(path("out/study.db"), Database::Access::read)
                                          .one("SELECT count(*) AS n FROM saves")
                                          .get<int>("n") == 2;
    }));
    ::kill(driver.pid(), SIGKILL);
    driver.wait();
    ASSERT_TRUE(eventually([&] { return driver.family().empty(); }));
  }

  void expect_weights_of_an_unbroken_run(const std::string& out,
                                         const std::string& rest = kNine) const {
    ASSERT_EQ(run_corral(run_line(rest, "unbroken")).status, 0);
    const auto weights = [&](const std::string& name) {
      return detail::try_read_file(result(name).best.value_or(BestTrial()).checkpoint /
                                   "weight.msgpack");
    };
    ASSERT_NE(weights(out), std::nullopt);
    EXPECT_EQ(weights(out), weights("unbroken"));
  }

  static constexpr const char* kNine =
      "resources: {gpus: 2}\nstop: {iterations: 9}\ncheckpoint: {every: 3, keep: 2}";
  static constexpr const char* kEndless =
      "resources: {gpus: 2}\ntrials: 2\nstop: {iterations: 1000000}";
};

TEST_F(Resume, AKilledStudyIsMovedAndEndsWithTheWeightsOfAnUnbrokenOne) {
  kill_at_seven();
  EXPECT_THAT(run_corral({"status", path("out")}).out,
              HasSubstr("or could not go on. To carry on: corral resume"));
  fs::rename(path("out"), path("moved"));
  const Outcome resumed = resume({}, "moved");
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_TRUE(result("moved").simulated);
  std::vector<std::int64_t> superseded;
  for (const StoredReport& report : reports_of(path("moved"))) {
    if (report.superseded) superseded.push_back(report.iteration);
  }
  EXPECT_THAT(superseded, ElementsAre(7));
  expect_weights_of_an_unbroken_run("moved");
}

TEST_F(Resume, ADamagedCheckpointFallsBackToTheOneBefore) {
  kill_at_seven();
  std::fstream(path("out/checkpoints/0/iteration-6/ranks/1/engine.msgpack")).seekp(20).put('?');
  const Outcome resumed = resume();
  EXPECT_EQ(resumed.status, 0);
  EXPECT_THAT(
      resumed.err,
      HasSubstr("(ranks/1/engine.msgpack does not match its checksum); going back to iteration 3"));
  expect_weights_of_an_unbroken_run("out");
}

TEST_F(Resume, WithNoIntactCheckpointATrialStartsOver) {
  kill_at_seven();
  fs::resize_file(path("out/checkpoints/0/iteration-6/manifest.json"), 10);
  fs::remove(path("out/checkpoints/0/iteration-3/weight.msgpack"));
  EXPECT_THAT(resume().err, HasSubstr("the trial starts over"));
  expect_weights_of_an_unbroken_run("out");
}

TEST_F(Resume, CtrlCCheckpointsSoThatNoIterationIsDoneTwice) {
  Process driver(corral_command(run_line(kEndless, "it's out")), {{"SLOWLY", "1"}});
  fs::create_directory_symlink(path("it's out"), path("out"));
  ASSERT_TRUE(eventually([&] { return iterations() >= 3; }));
  ::kill(driver.pid(), SIGINT);
  const Outcome interrupted = driver.wait();
  EXPECT_EQ(interrupted.status, 130);
  EXPECT_THAT(interrupted.err, HasSubstr("corral resume '" + path("it'\\''s out").string() + "'"));
  EXPECT_THAT(each(result(), &TrialResult::state),
              ElementsAre(TrialState::paused, TrialState::pending));

  const std::string limit = std::to_string(iterations() + 2);
  ASSERT_EQ(resume({"--set", "stop.iterations=" + limit}).status, 0);
  EXPECT_EQ(reports_of(path("out")).size(), 2 * std::stoul(limit));
  expect_weights_of_an_unbroken_run(
      "out", "resources: {gpus: 2}\ntrials: 2\nstop: {iterations: " + limit + "}");
}

TEST_F(Resume, TheStudysTimeLimitStopsItAsAnInterruptWould) {
  const Outcome run =
      run_corral(run_line(std::string(kEndless) + "\ntimeout: {study: 0.5}"), {{"SLOWLY", "1"}});
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(result().state, StudyState::timed_out);
  EXPECT_TRUE(fs::exists(result().best.value_or(BestTrial()).checkpoint));
}

TEST_F(Resume, AClosedTerminalOrPipeDoesNotStopAStudy) {
  std::vector<std::string> command = corral_command(run_line("trials: 6\nstop: {iterations: 20}"));
  command.insert(command.begin(), {"bash", "-c", R"(exec "$@" > >(true) 2>&1)", "bash"});
  Process driver(command, {{"SLOWLY", "1"}});
  ASSERT_TRUE(eventually([&] { return iterations() > 0; }));
  ::kill(driver.pid(), SIGHUP);
  EXPECT_EQ(driver.wait().status, 0);
  EXPECT_EQ(each(result(), &TrialResult::state), std::vector(6, TrialState::completed));
}

TEST_F(Resume, ResumingFiveTrialsToTenGivesTheConfigsOfAStudyOfTen) {
  const std::string rest =
      "seed: 3\nspace: {x: {uniform: [0, 1]}}\nstop: {iterations: 1}\ntrials: ";
  run_corral(run_line(rest + "5"));
  run_corral(run_line(rest + "10", "ten"));
  EXPECT_EQ(resume({"--trials", "10"}).status, 0);
  EXPECT_EQ(each(result(), &TrialResult::config), each(result("ten"), &TrialResult::config));
  EXPECT_EQ(resume().status, 0);
  EXPECT_EQ(each(result(), &TrialResult::attempts), std::vector(10, 1));
  EXPECT_THAT(resume({"--trials", "5"}).err, HasSubstr("give --trials 10 or more"));
}

TEST_F(Resume, FailuresAreRetriedOnlyWhenAskedAndWithTheMendedStudy) {
  EXPECT_EQ(run_corral(run_line("trials: 4\nspace: {broken: true}\nstop: {iterations: 1}")).status,
            1);
  EXPECT_EQ(resume().status, 1);
  EXPECT_EQ(resume({"--retry-failed", "--set", "space.broken=false"}).status, 0);
  EXPECT_THAT(each(result(), &TrialResult::attempts), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(each(result(), &TrialResult::error), ::testing::Each(std::nullopt));
}

TEST_F(Resume, MayChangeAllButTheMetricAndMode) {
  run_corral(run_line("space: {net: {group: {width: {int: [1, 2]}}}}\nstop: {iterations: 1}"));
  for (const char* change : {"metric=loss", "mode=max"}) {
    const Outcome refused = resume({"--trials", "9", "--set", change});
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err, HasSubstr("cannot change"));
  }
  EXPECT_EQ(resume({"--trials", "9", "--set", "resources.gpus=3"}).status, 3);
  ASSERT_EQ(resume({"--trials", "2", "--set", "space.net.width=7", "--set", "resources.gpus=3",
                    "--simulate", "8", "--devices", "5-7"})
                .status,
            0);
  EXPECT_EQ(result().trials.at(1).config.get<int>("net.width"), 7);
  ASSERT_EQ(resume({"--study",
                    study_file("drifts", "trials: 3\nresources: {gpus: 3}\nstop: {iterations: 4}")})
                .status,
            0);
  EXPECT_THAT(each(result(), &TrialResult::gpus),
              ElementsAre(std::vector{0}, std::vector{5, 6, 7}, std::vector{5, 6, 7}));
  EXPECT_THAT(each(result(), &TrialResult::iterations), ElementsAre(1, 1, 4));
}

TEST_F(Resume, FindsTheTopologyAndTheScriptAfterTheProjectIsMoved) {
  write("project/report.sh", R"(echo 'corral: {"score": 1}')");
  const std::string file =
      write("project/s.yaml", "command: [sh, report.sh]\nmetric: score\nmode: min");
  run_corral({"run", file, "--topology", write("node.txt", bridged_pairs_matrix()), "--out",
              path("project/out")});
  fs::remove(path("node.txt"));
  fs::rename(path("project"), path("elsewhere"));
  const Outcome resumed = resume({"--trials", "2"}, "elsewhere/out");
  EXPECT_EQ(resumed.status, 0) << resumed.err;
}

TEST_F(Resume, AStudyRunFromCodeIsResumedByThePlainProgram) {
  const fs::path folder =
      run_study({.trainable = "drifts", .metric = "score", .stop = {.iterations = 1}}).folder;
  EXPECT_EQ(corral::resume(folder, {.overrides = {"trials=2"}, .quiet = true}).trials.size(), 2);
  EXPECT_EQ(run_corral({"resume", folder, "--trials", "3"}).status, 0);
}

TEST_F(Resume, AStudyOfFormatVersionOneOpensWholeAndCarriesOn) {
  fs::copy(source_file("tests/study/formats/1"), path("out"), fs::copy_options::recursive);
  EXPECT_EQ(result().state, StudyState::timed_out);
  const std::size_t stored = reports_of(path("out")).size();
  const Outcome resumed =
      resume({"--set", "timeout.study=1h", "--set", "program=" + detail::this_program()[0]});
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_THAT(resumed.err, Not(HasSubstr("warning")));
  EXPECT_EQ(reports_of(path("out")).size(), 3 * 12)
      << stored << " were stored, and none is made again";
  EXPECT_GT(result().best.value_or(BestTrial()).schedule.size(), 1);
  ASSERT_EQ(run_corral({"replay", path("out"), "--out", path("again")}).status, 0);
  EXPECT_EQ(result("again").best.value_or(BestTrial()).value,
            result().best.value_or(BestTrial()).value);
}

TEST_F(Resume, ANewerFormatIsRefusedByName) {
  kill_at_seven();
  write("out/checkpoints/0/iteration-6/manifest.json", R"({"format": 8})");
  EXPECT_THAT(resume().err, HasSubstr("a checkpoint has format version 8"));
  Database(path("out/study.db"), Database::Access::write).run("PRAGMA user_version = 9");
  for (const char* command : {"status", "resume"}) {
    const Outcome refused = run_corral({command, path("out")});
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err, HasSubstr("format version 9, and this corral reads up to version 5"));
  }
}

TEST_F(Resume, AFullDiskStopsTheStudyUntilThereIsRoom) {
  if (Process({"unshare", "-Urm", "mount", "-t", "tmpfs", "none", path("")}).wait().status != 0)
    GTEST_SKIP() << "this machine lets no user mount a small file system";
  // The disk fills at a different write each time.
  for (const char* size : {"200k", "350k", "900k"}) {
    const Outcome outcome =
        Process(
            {"unshare", "-Urm", "bash", "-c",
             R"(cd "$1"; mkdir -p disk; mount -t tmpfs -o "size=$2" none disk
"$3" run "$4" --simulate 2 --out disk/out; echo "first: $?"
mount -o remount,size=64m disk; "$3" resume disk/out; echo "second: $?"; rm -rf out; cp -r disk/out .)",
             "bash", path(""), size, built("corral"),
             study_file("drifts",
                        "resources: {gpus: 2}\nstop: {iterations: 90}\ncheckpoint: {every: 1}")})
            .wait();
    EXPECT_THAT(outcome.out, AllOf(HasSubstr("first: 1"), HasSubstr("second: 0"))) << outcome.err;
    EXPECT_THAT(outcome.err, AllOf(HasSubstr(" is full: "),
                                   HasSubstr("Once there is room: corral resume disk/out")));
  }
  expect_weights_of_an_unbroken_run("out", "resources: {gpus: 2}\nstop: {iterations: 90}");
}

}  // namespace

void register_resume_trainables(Registry& registry) {
  registry.trainable("drifts", drifts).trainable("tallies", tallies);
}

}  // namespace corral::test
