#include <unistd.h>

#include <cmath>
#include <csignal>
#include <iostream>

#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

namespace corral::test {
namespace {

void counts(Trial& trial) {
  std::int64_t total = 0;
  trial.track("total", total);
  while (true) {
    total += trial.iteration() + 1;
    trial.report({{"score", trial.config().get("x", 0.0)},
                  {"total", total},
                  {"ranks", trial.mean(trial.world_size())}});
  }
}

/// Rank 1 of trial 0 throws, while rank 0 waits for it in a collective.
void first_throws(Trial& trial) {
  leave_a_daemon();
  if (trial.id() == 0 && trial.rank() == 1) throw std::runtime_error("the loss went \x1b[31mbad");
  trial.report({{"score", trial.mean(1)}});
}

void dies_once(Trial& trial) {
  std::int64_t total = 0;
  trial.track("total", total);
  while (true) {
    if (trial.rank() == 1 && trial.iteration() == 3 &&
        std::filesystem::create_directory(trial.folder() / "died"))
      std::raise(SIGKILL);
    total += trial.iteration() + 1;
    trial.report({{"score", total}});
  }
}

void hangs(Trial& trial) {
  leave_a_daemon();
  trial.report({{"score", 1}});
  std::cout << "hanging\n";
  while (true) ::pause();
}

void misreports(Trial& trial) { trial.report({{"loss", 1}, {"accuracy", std::nan("")}}); }

using StudyRun = ScratchTest;

TEST_F(StudyRun, PrintsTheBestConfigAndStoresWhatStatusAndBestShow) {
  const std::string file = study_file(
      "counts",
      "trials: 6\nresources: {gpus: 2}\nspace: {x: {uniform: [0, 1]}}\nstop: {iterations: 3}");
  const Outcome run = run_corral({"run", file, "--simulate", "8", "--out", path("out")});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.err, AllOf(HasSubstr("simulated"), HasSubstr("GPUs 0,1 (ordinals 0,1")));

  const Config status = run_corral({"status", path("out"), "--json"}).json();
  const auto xs = column<double>(status, "trials", "config.x");
  EXPECT_EQ(column<std::string>(status, "trials", "state"),
            std::vector<std::string>(6, "completed"));
  EXPECT_EQ(column<int>(status, "trials", "metrics.total"), std::vector(6, 6));
  EXPECT_EQ(column<int>(status, "trials", "metrics.ranks"), std::vector(6, 2));
  EXPECT_EQ(status.get<double>("best.value"), std::ranges::min(xs));
  EXPECT_THAT(run.out, HasSubstr("Best: trial " +
                                 std::to_string(std::ranges::min_element(xs) - xs.begin())));
  EXPECT_EQ(reports_of(path("out")).size(), 18);

  const Config best = run_corral({"best", path("out"), "--json"}).json();
  EXPECT_EQ(best.get<double>("config.x"), std::ranges::min(xs));
  EXPECT_TRUE(std::filesystem::exists(best.get<std::string>("checkpoint") + "/total.msgpack"));
  EXPECT_THAT(run_corral({"run", file, "--simulate", "8", "--out", path("out")}).err,
              HasSubstr("already holds a study"));
  EXPECT_EQ(run_corral({"status", path("absent")}).status, 2);
}

TEST_F(StudyRun, AThrowFailsItsTrialAndItsGpusGoToTheNext) {
  const Outcome run =
      run_corral({"run", study_file("first_throws", "trials: 2\nresources: {gpus: 2}"),
                  "--simulate", "2", "--out", path("out"), "--json"});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(column<std::string>(run.json(), "trials", "state"),
              ElementsAre("failed", "completed"));
  EXPECT_THAT(column<Value>(run.json(), "trials", "error"),
              ElementsAre("rank 1: the loss went \x1b[31mbad", Value()));
  EXPECT_EQ(column<std::vector<int>>(run.json(), "trials", "gpus"), GpuLists(2, {0, 1}));
  EXPECT_THAT(run.err, Not(HasSubstr("\x1b")));
}

TEST_F(StudyRun, AKilledRankIsRetriedFromItsCheckpoint) {
  Study study{.trainable = "dies_once",
              .metric = "score",
              .resources = {.gpus = 2},
              .stop = {.iterations = 6},
              .checkpoint = {.every = 2, .keep = 2}};
  EXPECT_EQ(run_study(study).trials.at(0).error, "rank 1 was killed by signal 9 (SIGKILL)");
  study.max_failures = 1;
  const StudyResult result = run_study(study);
  EXPECT_EQ(result.trials.at(0).metrics.at("score"), 21);
  EXPECT_EQ(result.trials.at(0).attempts, 2);
  EXPECT_EQ(reports_of(result.folder).size(), 7) << "only iteration 3 is done twice";
  EXPECT_THAT(names_in(result.folder / "checkpoints/0"),
              ElementsAre("iteration-2", "iteration-4", "iteration-6"))
      << "the two latest, and the best";
}

TEST_F(StudyRun, AMetricThatIsNeverReportedNamesThoseThatWere) {
  const Outcome run =
      run_corral({"run", study_file("misreports", "resources: {gpus: 0}"), "--out", path("out")});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out,
              HasSubstr("'score' is not in any trial's latest report; they have: accuracy, loss"));
  EXPECT_EQ(run_corral({"status", path("out"), "--json"}).json().get<Value>("best"), Value());
  EXPECT_TRUE(std::isnan(read_result(path("out")).trials.at(0).metrics.at("accuracy")));
}

TEST_F(StudyRun, AProgramWithAnEarlyThreadHasItsRanksExecdAndSaysSoOnce) {
  const Outcome run = run_corral(
      {"run", study_file("counts", "trials: 3\nresources: {gpus: 2}\nstop: {iterations: 2}"),
       "--simulate", "2", "--out", path("out")},
      {{"TEST_EARLY_THREAD", "1"}});
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.err, HasSubstr("started a thread"));
  EXPECT_EQ(run.err.find("started a thread"), run.err.rfind("started a thread"));
}

/// One trial of two ranks that hang, each with a daemon.
class HungRun : public ScratchTest {
 protected:
  void SetUp() override {
    for (const char* log : {"out/trials/0/rank-0.log", "out/trials/0/rank-1.log"}) {
      ASSERT_TRUE(eventually([&] { return detail::try_read_file(path(log)) == "hanging\n"; }))
          << driver.err();
    }
    // The rank that listed the trainables may still be leaving.
    ASSERT_TRUE(eventually([&] { return driver.family("corral-rank").size() == 4; }));
  }

  pid_t pid_of(const std::string& name) const {
    return name == "driver" ? driver.pid() : driver.family("corral-" + name).at(0);
  }

  Process driver{
      corral_command({"run", study_file("hangs", "resources: {gpus: 2}\ntimeout: {grace: 1h}"),
                      "--simulate", "2", "--out", path("out")}),
      {{"TMPDIR", path("")}}};
};

TEST_F(HungRun, AllowsReadersButRefusesASecondDriver) {
  EXPECT_EQ(read_result(path("out")).state, StudyState::running);
  EXPECT_EQ(read_result(path("out")).trials.at(0).state, TrialState::running);
  const Outcome second = run_corral({"resume", path("out")});
  EXPECT_EQ(second.status, 2);
  EXPECT_THAT(second.err, HasSubstr("another corral is running the study"));
}

TEST_F(HungRun, ASecondCtrlCKillsAtOnce) {
  ::kill(driver.pid(), SIGINT);
  ASSERT_TRUE(eventually([&] { return driver.err().find("Ctrl-C again") != std::string::npos; }));
  ASSERT_TRUE(eventually([&, since = detail::Clock::now()] {
    return detail::Clock::now() - since > 20ms;
  })) << "sooner, it is taken for an echo of the first";
  ::kill(driver.pid(), SIGINT);
  EXPECT_EQ(driver.wait().status, 130);
  EXPECT_THAT(driver.family(), IsEmpty());
  EXPECT_EQ(read_result(path("out")).trials.at(0).state, TrialState::paused);
}

class KilledRun : public HungRun, public ::testing::WithParamInterface<std::vector<std::string>> {};

TEST_P(KilledRun, LeavesNoProcess) {
  std::vector<pid_t> victims;
  for (const std::string& name : GetParam()) victims.push_back(pid_of(name));
  // Stopped first, so that none can clean up after another before it dies too.
  for (const pid_t victim : victims) ::kill(victim, SIGSTOP);
  for (const pid_t victim : victims) ::kill(victim, SIGKILL);
  EXPECT_EQ(driver.wait().status, GetParam()[0] == "driver" ? 137 : 1);
  EXPECT_TRUE(eventually([&] { return driver.family().empty(); }));
  EXPECT_EQ(reports_of(path("out")).size(), 1);
  EXPECT_EQ(read_result(path("out")).state,
            GetParam()[0] == "driver" ? StudyState::died : StudyState::finished);
  for (const auto& entry : std::filesystem::directory_iterator(path(""))) {
    EXPECT_THAT(entry.path().filename().string(), Not(::testing::StartsWith("corral-")))
        << "sockets are left";
  }
}

using Victims = std::vector<std::string>;
INSTANTIATE_TEST_SUITE_P(AnyOneOrTwo, KilledRun,
                         ::testing::Values(Victims{"driver"}, Victims{"launcher"},
                                           Victims{"keeper"}, Victims{"driver", "launcher"},
                                           Victims{"driver", "keeper"},
                                           Victims{"launcher", "keeper"}),
                         [](const auto& test) {
                           return test.param.front() +
                                  (test.param.size() > 1 ? "_" + test.param.back() : "");
                         });

}  // namespace

void register_run_trainables(Registry& registry) {
  registry.trainable("counts", counts)
      .trainable("first_throws", first_throws)
      .trainable("dies_once", dies_once)
      .trainable("hangs", hangs)
      .trainable("misreports", misreports);
}

}  // namespace corral::test
