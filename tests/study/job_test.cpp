// What corral does in a Slurm job that needs no Slurm to show. tests/slurm has the rest.

#include <unistd.h>

#include <csignal>

#include "study/store/database.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

namespace fs = std::filesystem;

class Job : public ScratchTest {
 protected:
  /// A step is kept to its own node, so corral asks Slurm nothing.
  static Environment step_of(const std::string& job, int restarts = 0) {
    return {{"SLURM_JOB_ID", job},
            {"SLURM_STEP_ID", "0"},
            {"SLURM_RESTART_COUNT", std::to_string(restarts)}};
  }

  std::vector<std::string> run_line(const std::string& iterations = "3") const {
    const std::string file =
        study_file("tallies", "space: {x: 1.0}\nstop: {iterations: " + iterations + "}");
    return {"run", file, "--simulate", "2", "--out", path("out")};
  }

  Outcome interrupt(const std::vector<std::string>& line, const std::string& job) const {
    Environment slowly = step_of(job);
    slowly["SLOWLY"] = "1";
    Process driver(corral_command(line), slowly);
    EXPECT_TRUE(eventually([&] { return has_reported(); }));
    for (const int number : {SIGUSR1, SIGUSR2, SIGUSR1}) ::kill(driver.pid(), number);
    return driver.wait();
  }

  bool has_reported() const {
    try {
      return read_result(path("out")).trials.at(0).iterations > 0;
    } catch (const std::exception&) {
      return false;
    }
  }
};

TEST_F(Job, AWarningStopsTheStudyHoweverOftenItComesAndARequeueCarriesItOn) {
  const Outcome stopped = interrupt(run_line("1000"), "5");
  EXPECT_EQ(stopped.status, 130);
  EXPECT_THAT(stopped.err, HasSubstr("Slurm is about to end the job"));
  EXPECT_FALSE(read_result(path("out")).best.value_or(BestTrial()).checkpoint.empty());

  const Outcome requeued = run_corral(run_line("1000"), step_of("5", 1));
  EXPECT_EQ(requeued.status, 0) << requeued.err;
  EXPECT_THAT(each(read_result(path("out")), &TrialResult::attempts), ElementsAre(2));
}

TEST_F(Job, ARequeueKeepsTheStoredStudyAndPassesItsEarlierRounds) {
  ASSERT_EQ(run_corral(run_line(), step_of("5")).status, 0);
  ASSERT_EQ(run_corral({"resume", path("out"), "--trials", "3"}, step_of("5")).status, 0);
  EXPECT_THAT(run_corral(run_line(), step_of("5", 1)).err,
              AllOf(HasSubstr("Resuming"), Not(HasSubstr("warning"))));
  EXPECT_EQ(run_corral({"resume", path("out"), "--trials", "2"}, step_of("5", 1)).status, 0);
  EXPECT_THAT(run_corral(run_line("4"), step_of("5", 2)).err, HasSubstr("goes on as it is stored"));
  EXPECT_THAT(each(read_result(path("out")), &TrialResult::iterations), ElementsAre(3, 3, 3));
}

TEST_F(Job, AnotherJobCarriesOnOnlyTheSameUnfinishedStudy) {
  const auto is_refused = [](const std::vector<std::string>& line, const Environment& job) {
    return run_corral(line, job).err.find("already holds a study") != std::string::npos;
  };
  ASSERT_EQ(interrupt(run_line("1000"), "5").status, 130);
  EXPECT_TRUE(is_refused(run_line("1000"), {}));
  EXPECT_TRUE(is_refused(run_line("1000"), step_of("5")));
  EXPECT_TRUE(is_refused(run_line("999"), step_of("6")));
  EXPECT_TRUE(is_refused({"run", run_line("1000")[1], "--topology",
                          write("node", bridged_pairs_matrix()), "--out", path("out")},
                         step_of("6")));
  EXPECT_EQ(run_corral(run_line("1000"), step_of("6")).status, 0);
  EXPECT_TRUE(is_refused(run_line("1000"), step_of("7")));
}

TEST_F(Job, EachRunOfARequeuedScriptFindsItsOwnDefaultFolder) {
  const auto folder_for = [&](const std::string& seed, int restarts) {
    std::vector<std::string> line = corral_command(
        {"run", run_line()[1], "--simulate=2", "--json", "--set=name=a", "--set=seed=" + seed});
    line.insert(line.begin(), {"/usr/bin/env", "--chdir", path("")});
    return Process(line, step_of("5", restarts)).wait().json().get<std::string>("folder");
  };
  EXPECT_EQ(folder_for("1", 0), "corral-runs/a-job-5");
  EXPECT_EQ(folder_for("2", 0), "corral-runs/a-job-5-2");
  EXPECT_EQ(folder_for("2", 1), "corral-runs/a-job-5-2");
  EXPECT_EQ(folder_for("3", 1), "corral-runs/a-job-5-3");
  EXPECT_EQ(folder_for("1", 1), "corral-runs/a-job-5");
}

TEST_F(Job, WithoutSlurmsCommandsItSaysWhatToDoAndLeavesNoFolder) {
  const Outcome outcome = run_corral(run_line(), {{"SLURM_JOB_ID", "5"}, {"PATH", path("none")}});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("unset SLURM_JOB_ID"));
  EXPECT_FALSE(fs::exists(path("out")));
}

TEST_F(Job, AReaderUndoesHalfACommitOnlyInItsOwnCopy) {
  ASSERT_EQ(run_corral(run_line()).status, 0);
  {
    // The files as a driver leaves them that is killed when part of a commit is on the disk.
    detail::Database writer(path("out/study.db"), detail::Database::Access::write);
    for (const char* statement : {"PRAGMA cache_size = 1", "BEGIN", "DELETE FROM trials",
                                  "CREATE TABLE spill AS SELECT zeroblob(1000000)"})
      writer.run(statement);
    fs::copy(path("out"), path("killed"));
  }
  ASSERT_TRUE(
      detail::Database(path("killed/study.db"), detail::Database::Access::read).awaits_rollback());
  const auto before = detail::try_read_file(path("killed/study.db"));
  EXPECT_THAT(each(read_result(path("killed")), &TrialResult::iterations), ElementsAre(3));
  EXPECT_TRUE(detail::try_read_file(path("killed/study.db")) == before);
}

}  // namespace
}  // namespace corral::test
