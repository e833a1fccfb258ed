#include <unistd.h>

#include <fstream>
#include <random>

#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

namespace corral::test {
namespace {

/// State that remembers every learning rate that it was trained with, and differs by rank.
struct Walker {
  std::int64_t trace = 0;

  /// Lower trial numbers always score better, so the last trial is always replaced.
  Metrics step(Trial& trial, double lr) {
    const double before = trial.mean(static_cast<double>(trace));
    trace = ((trace * 31) + static_cast<std::int64_t>(lr * 1e9) + trial.rank()) % 1'000'000'007;
    return {{"score", trial.id()},
            {"lr", lr},
            {"before", before},
            {"after", trial.mean(static_cast<double>(trace))},
            {"pid", ::getpid()}};
  }
};

/// Counts clones across trials, so that a study can end once three have trained, whatever the
/// timing.
class CloneCount {
 public:
  explicit CloneCount(const Trial& trial) : file_(trial.folder() / "../clones") {}
  void add() const { std::ofstream(file_, std::ios::app) << '.'; }
  bool enough() const { return detail::try_read_file(file_).value_or("").size() >= 3; }

 private:
  std::filesystem::path file_;
};

void walks(Trial& trial) {
  Walker walker;
  int owner = trial.id();
  trial.track("walker", walker, Scope::per_rank);
  trial.track("owner", owner);
  const CloneCount clones(trial);
  const bool cloned = std::exchange(owner, trial.id()) != trial.id();
  if (cloned && trial.rank() == 0) clones.add();
  for (bool owes_a_step = cloned; owes_a_step || trial.mean(clones.enough() ? 1 : 0) == 0;
       owes_a_step = false) {
    trial.report(walker.step(trial, trial.config().get<double>("lr")));
  }
}

/// Reads its learning rate only when it is built.
class Rebuilt : public Trainable {
 public:
  explicit Rebuilt(Trial& trial)
      : trial_(trial), clones_(trial), lr_(trial.config().get<double>("lr")) {}

  Metrics step() override {
    if (std::exchange(cloned_, false) && trial_.rank() == 0) clones_.add();
    Metrics metrics = walker_.step(trial_, lr_);
    metrics["age"] = ++age_;
    return metrics;
  }
  bool done() const override { return clones_.enough(); }
  void save(Checkpoint& checkpoint) override {
    checkpoint.put("walker", walker_, Scope::per_rank);
    checkpoint.put("owner", trial_.id());
  }
  void load(const Checkpoint& checkpoint) override {
    walker_ = checkpoint.get<Walker>("walker");
    cloned_ = checkpoint.get<int>("owner") != trial_.id();
  }

 protected:
  void set_lr(double lr) { lr_ = lr; }

 private:
  Trial& trial_;
  CloneCount clones_;
  double lr_;
  Walker walker_;
  int age_ = 0;
  bool cloned_ = false;
};

class InPlace : public Rebuilt {
 public:
  using Rebuilt::Rebuilt;
  void configure(const Config& config) override { set_lr(config.get<double>("lr")); }
};

/// Overrides `configure`, but does not read the learning rate there.
class Forgetful : public Rebuilt {
 public:
  using Rebuilt::Rebuilt;
  void configure(const Config& /*config*/) override {}
};

void reports_alone(Trial& trial) {
  for (int i = 0; i < 3; ++i) {
    if (trial.config().get<bool>("exchanges")) trial.mean(1);
    if (trial.rank() == 0) trial.report({{"score", 1}});
  }
}

void loops_alone(Trial& trial) {
  while (trial.rank() != 0) ::pause();
  trial.report({{"score", 1}});
}

void finishes(Trial& trial) {
  std::mt19937 engine(static_cast<unsigned>(trial.id()));
  trial.track("engine", engine);
  while (trial.iteration() < 2) trial.report({{"score", engine()}});
  trial.finish({{"score", engine()}});
}

void keeps_a_folder(Trial& trial) {
  const std::filesystem::path scratch = trial.folder() / ("scratch-" + std::to_string(::getpid()));
  std::filesystem::create_directories(scratch / "nested");
  trial.track([&](Checkpoint& checkpoint) { checkpoint.put_folder("files", scratch); },
              [&](const Checkpoint& checkpoint) { checkpoint.get_folder("files", scratch); });
  while (true) {
    std::ofstream(scratch / "nested/log", std::ios::app) << 'x';
    trial.report({{"score", std::filesystem::file_size(scratch / "nested/log")}});
  }
}

void swallows_everything(Trial& trial) {
  for (int i = 0;; ++i) {
    try {
      trial.report({{"score", i}});
    } catch (...) {
      continue;
    }
  }
}

class TrainableForms : public ScratchTest {
 protected:
  std::vector<StoredReport> run_pbt(const std::string& trainable, int node_gpus) {
    const Study study{.trainable = trainable,
                      .metric = "score",
                      .trials = 4,
                      .resources = {.gpus = 2},
                      .space = {{"lr", LogUniform{1e-4, 1}}},
                      .policy = Pbt{.resample_probability = 1}};
    const StudyResult result = run_study(study, {.simulate = node_gpus});
    for (const TrialResult& trial : result.trials) {
      EXPECT_EQ(trial.error, std::nullopt);
      EXPECT_TRUE(node_gpus < 8 || trial.attempts == 1) << "an exploit restarts nobody";
    }
    const std::vector<StoredReport> reports = reports_of(result.folder);
    EXPECT_GE(expect_unbroken_lineage(reports), 3);
    return reports;
  }

  /// Whether each clone's first step was the first of its object.
  static std::vector<bool> rebuilt_in(const std::vector<StoredReport>& reports) {
    std::vector<bool> rebuilt;
    for (const StoredReport& report : reports) {
      if (report.after_clone) rebuilt.push_back(report.metrics.get<int>("age") == 1);
    }
    return rebuilt;
  }
};

TEST_F(TrainableForms, AFunctionIsEnteredAgainWithItsDonorsState) {
  EXPECT_FALSE(run_pbt("walks", 8).empty());
}

TEST_F(TrainableForms, AClassWithoutConfigureIsRebuilt) {
  EXPECT_THAT(rebuilt_in(run_pbt("rebuilt", 8)), ::testing::Each(true));
}

TEST_F(TrainableForms, AClassWithConfigureIsRestoredInPlace) {
  EXPECT_THAT(rebuilt_in(run_pbt("in_place", 8)), ::testing::Each(false));
}

TEST_F(TrainableForms, AMutationThatConfigureIgnoresStillTakesEffect) {
  EXPECT_THAT(rebuilt_in(run_pbt("forgetful", 8)), ::testing::Each(true));
}

TEST_F(TrainableForms, StateSurvivesTakingTurnsOnASmallNode) {
  for (const char* form : {"walks", "in_place"}) EXPECT_GT(run_pbt(form, 2).size(), 4) << form;
}

TEST_F(TrainableForms, ARankThatReportsAloneFailsWithTheRemedy) {
  for (const bool exchanges : {false, true}) {
    const Study study{.trainable = "reports_alone",
                      .metric = "score",
                      .resources = {.gpus = 2},
                      .space = {{"exchanges", Value(exchanges)}}};
    EXPECT_THAT(
        run_study(study).trials.at(0).error.value_or(""),
        AllOf(HasSubstr("rank 0 makes report number 1"),
              HasSubstr(exchanges ? "rank 1 averages" : "rank 1 has returned after 0 reports"),
              HasSubstr("every rank must call report()")));
  }
}

TEST_F(TrainableForms, AFirstReportThatOtherRanksNeverJoinTimesOutWithTheRemedy) {
  const Outcome run = run_corral({"run", study_file("loops_alone", "resources: {gpus: 2}"),
                                  "--simulate", "2", "--out", path("out")},
                                 {{"CORRAL_FIRST_REPORT_TIMEOUT", "0.1"}});
  EXPECT_THAT(run.out, HasSubstr("the others have not come; every rank must call report()"));
}

TEST_F(TrainableForms, FinishKeepsAFunctionsLastState) {
  const StudyResult result = run_study({.trainable = "finishes",
                                        .metric = "score",
                                        .trials = 2,
                                        .policy = Pbt{.replaced_fraction = 0}},
                                       {.simulate = 1});
  for (const TrialResult& trial : result.trials) {
    std::mt19937 engine(static_cast<unsigned>(trial.id));
    engine.discard(2);
    EXPECT_EQ(trial.metrics.at("score"), engine());
  }
  EXPECT_TRUE(
      std::filesystem::exists(result.best.value_or(BestTrial()).checkpoint / "engine.msgpack"));
}

TEST_F(TrainableForms, AMissingConfigKeyFailsTheTrialByName) {
  EXPECT_THAT(run_study({.trainable = "rebuilt", .metric = "score", .space = {{"LR", Value(1)}}})
                  .trials.at(0)
                  .error.value_or(""),
              HasSubstr("no key 'lr'"));
}

TEST_F(TrainableForms, ACheckpointCarriesAFolderFromProcessToProcess) {
  const Study study{.trainable = "keeps_a_folder",
                    .metric = "score",
                    .trials = 2,
                    .policy = Pbt{.replaced_fraction = 0},
                    .stop = {.iterations = 4}};
  const StudyResult result = run_study(study, {.simulate = 1});
  EXPECT_GT(result.trials.at(1).attempts + result.trials.at(0).attempts, 2);
  for (const TrialResult& trial : result.trials) EXPECT_EQ(trial.metrics.at("score"), 4);
  EXPECT_EQ(
      detail::try_read_file(result.best.value_or(BestTrial()).checkpoint / "files/nested/log"),
      "xxxx");
}

TEST_F(TrainableForms, ATrainableThatCatchesTheStopExceptionMakesNoMoreReports) {
  EXPECT_EQ(
      run_study({.trainable = "swallows_everything", .metric = "score", .stop = {.iterations = 2}})
          .trials.at(0)
          .iterations,
      2);
}

}  // namespace

void register_trainable_forms(Registry& registry) {
  registry.trainable("walks", walks)
      .trainable<Rebuilt>("rebuilt")
      .trainable<InPlace>("in_place")
      .trainable<Forgetful>("forgetful")
      .trainable("reports_alone", reports_alone)
      .trainable("loops_alone", loops_alone)
      .trainable("finishes", finishes)
      .trainable("keeps_a_folder", keeps_a_folder)
      .trainable("swallows_everything", swallows_everything);
}

}  // namespace corral::test
