#include <csignal>

#include "support/fixtures.h"
#include "support/records.h"

/// Commands that save by themselves, and know nothing of corral.

namespace corral::test {
namespace {

namespace fs = std::filesystem;
using detail::try_read_file;
using ::testing::Each;

/// Its state is its epoch, and the sum of the rates that it has trained with. Each rank has a file
/// of two lines, which it refuses unless both are there.
constexpr const char* kScript = R"(
import argparse, os, pathlib, sys, time
parser = argparse.ArgumentParser()
for name, default in dict(out="", resume="", order="after", how="in place", saves="always", lr=1.0,
                          epochs=4, hang_at=0, die_at=0, keeps_lr=0, repeats=0, seconds=0.25).items():
    parser.add_argument("--" + name, type=type(default), default=default)
a = parser.parse_args()
rank, epoch, total = os.environ["RANK"], 0, 0.0
is_first = os.environ["CORRAL_ATTEMPT"] == "1"

def report():
    if rank == "0":
        print(f"epoch {epoch} score {-total}")

def save():
    folder = pathlib.Path(a.out, f"save-{epoch}" if a.how == "numbered" else "save")
    folder.mkdir(exist_ok=True)
    file = pathlib.Path(a.out, "draft" + rank) if a.how == "renaming" else folder / rank
    with file.open("w") as stream:
        print(epoch, total, a.lr, file=stream, flush=True)
        if epoch == a.hang_at and is_first:
            pathlib.Path(a.out, "hangs").touch()
            time.sleep(600)
        print("end", file=stream)
    file.rename(folder / rank)

if a.resume:
    words = pathlib.Path(a.resume, rank).read_text().split()
    assert words[3] == "end"
    epoch, total = int(words[0]), float(words[1])
    a.lr = float(words[2]) if a.keeps_lr else a.lr
    if a.repeats:
        report()
while epoch < a.epochs:
    time.sleep(a.seconds)  # It trains.
    epoch, total = epoch + 1, total + a.lr
    if epoch == a.die_at and is_first:
        sys.exit(3)
    if a.order == "after":
        report()
    if a.saves == "always" or (a.saves == "even" and epoch % 2 == 0):
        save()
    if a.order == "before":
        report()
if a.saves == "at the end":
    save()
)";

class CommandCheckpoints : public ScratchTest {
 protected:
  std::string study_of(const std::string& words, const std::string& rest = "") const {
    write("train.py", kScript);
    return write("s.yaml", "command: [python3, -S, train.py, --out, '{trial_dir}', " + words + R"(]
metric: score
mode: min
metric_pattern: 'epoch (?P<epoch>\d+) score (\S+)'
checkpoint: {path: '{trial_dir}/save*', resume_args: [--resume, '{trial_checkpoint}']}
)" + rest);
  }

  std::vector<std::string> run_line(const std::string& file, const std::string& out = "out") const {
    fs::remove_all(path(out));
    return {"run", file, "--simulate", "4", "--out", path(out)};
  }

  StudyResult result(const std::string& out = "out") const { return read_result(path(out)); }

  /// The epochs that trial 0 has reported, the superseded ones too.
  std::vector<int> epochs() const {
    std::vector<int> found;
    for (const StoredReport& report : reports_of(path("out"))) {
      if (report.trial != 0) continue;
      EXPECT_EQ(report.metrics.get<int>("epoch"), report.iteration);
      found.push_back(report.metrics.get<int>("epoch"));
    }
    return found;
  }

  std::string best_file(const std::string& name) const {
    return try_read_file(result().best.value_or(BestTrial()).checkpoint / name).value_or("");
  }

  bool has_checkpoint(const std::string& name) const {
    return eventually([&] {
      StudyResult stored;
      error_of<InvalidInput>([&] { stored = result(); });
      return !stored.trials.empty() && stored.trials[0].checkpoint.filename() >= name;
    });
  }
};

TEST_F(CommandCheckpoints, ARetryGoesOnFromTheLastSaveThatIsKnownToBeWhole) {
  for (const char* words : {"--order=after, --how=in place", "--order=before, --how=renaming",
                            "--order=after, --how=numbered"}) {
    SCOPED_TRACE(words);
    const Outcome outcome =
        run_corral(run_line(study_of(words + std::string(", --die_at=4"), "max_failures: 1")));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(epochs(), ElementsAre(1, 2, 3, 3, 4));
    EXPECT_EQ(best_file("save/0") + best_file("save-4/0"), "4 4.0 1.0\nend\n");
    EXPECT_THAT(names_in(path("out/checkpoints/0")), ElementsAre("iteration-4"));
  }
}

TEST_F(CommandCheckpoints, AKillInTheMiddleOfASaveLeavesTheSaveBefore) {
  Process driver(corral_command(run_line(study_of("--hang_at=3", "resources: {gpus: 2}"))));
  ASSERT_TRUE(eventually([&] { return fs::exists(path("out/trials/0/hangs")); }));
  ASSERT_TRUE(has_checkpoint("iteration-2"));
  ::kill(driver.pid(), SIGKILL);
  driver.wait();
  ASSERT_TRUE(eventually([&] { return driver.family().empty(); }));
  const Outcome resumed = run_corral({"resume", path("out")});
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_THAT(epochs(), ElementsAre(1, 2, 3, 3, 4));
  EXPECT_EQ(best_file("save/1"), "4 4.0 1.0\nend\n");
}

TEST_F(CommandCheckpoints, AnInterruptWaitsForAWholeSave) {
  Process driver(corral_command(run_line(study_of("--saves=even, --epochs=1000"))));
  ASSERT_TRUE(has_checkpoint("iteration-2"));
  ::kill(driver.pid(), SIGINT);
  const Outcome outcome = driver.wait();
  EXPECT_EQ(outcome.status, 130);
  EXPECT_THAT(outcome.err, HasSubstr("stopped after their next whole save"));
  const TrialResult trial = result().trials.at(0);
  EXPECT_EQ(trial.state, TrialState::paused);
  EXPECT_EQ(epochs().back(), trial.iterations) << "no report is undone";
  EXPECT_EQ(trial.checkpoint.filename(), "iteration-" + std::to_string(trial.iterations));
}

TEST_F(CommandCheckpoints, PromotionPausesATrialAtItsNextSave) {
  const Outcome outcome =
      run_corral(run_line(study_of("--saves=even, '--lr={lr}', --repeats=1", R"(trials: 2
unit: epoch
search: grid
space: {lr: {choice: [2, 1]}}
policy: {asha: {reduction: 5, promote: true}})")));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(each(result(), &TrialResult::state),
              ElementsAre(TrialState::completed, TrialState::stopped));
  EXPECT_THAT(each(result(), &TrialResult::iterations), ElementsAre(4, 2));
  EXPECT_THAT(epochs(), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(result().trials.at(0).attempts, 2);
}

TEST_F(CommandCheckpoints, SynchronousPbtEndsAlikeAfterAKill) {
  // A save is passed over if corral is held up for a whole epoch, and the result is then another.
  const std::string file =
      study_of("'--lr={lr}', --order=before, --epochs=9, --seconds=1", R"(trials: 2
space: {lr: {uniform: [0, 1]}}
policy: {pbt: {interval: 2, synchronous: true}}
stop: {iterations: 5})");
  const Outcome calm = run_corral(run_line(file, "calm"));
  ASSERT_THAT(calm.err, HasSubstr("cloned"));
  Process driver(corral_command(run_line(file)));
  ASSERT_TRUE(eventually([&] { return driver.err().find("cloned") != std::string::npos; }));
  ::kill(driver.pid(), SIGKILL);
  driver.wait();
  ASSERT_TRUE(eventually([&] { return driver.family().empty(); }));
  ASSERT_EQ(run_corral({"resume", path("out")}).status, 0);
  EXPECT_EQ(each(result(), &TrialResult::metrics), each(result("calm"), &TrialResult::metrics));
  EXPECT_THAT(best_file("save/0"), ::testing::StartsWith("5 "));
}

TEST_F(CommandCheckpoints, AScriptThatNeverSavesIsNeverPausedAndTheUserIsTold) {
  const Outcome outcome =
      run_corral(run_line(study_of("--saves=never", "trials: 2\npolicy: {asha: {promote: true}}")));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("found no whole save of a trial at {trial_dir}/save*"));
  EXPECT_THAT(each(result(), &TrialResult::attempts), Each(1));
  EXPECT_THAT(each(result(), &TrialResult::checkpoint), Each(fs::path()));
}

TEST_F(CommandCheckpoints, ASaveAtTheEndIsTheResultAndNothingToResumeFrom) {
  for (const char* rest : {"max_failures: 1", "max_failures: 1\nstop: {iterations: 2}"}) {
    ASSERT_EQ(
        run_corral(run_line(study_of("--saves=at the end, --epochs=2, --die_at=2", rest))).status,
        0);
    EXPECT_THAT(epochs(), ElementsAre(1, 1, 2));
    EXPECT_EQ(best_file("save/0"), "2 2.0 1.0\nend\n");
  }
}

TEST_F(CommandCheckpoints, TheCheckCatchesAScriptThatLoadsItsOldRate) {
  const auto check = [&](const std::string& words) {
    return run_corral({"check", study_of(words, "space: {lr: {uniform: [0, 1]}}\npolicy: pbt"),
                       "--simulate", "1", "--iterations", "2"});
  };
  const Outcome sound = check("'--lr={lr}', --epochs=2");
  EXPECT_EQ(sound.status, 0) << sound.out << sound.err;
  const Outcome stale = check("'--lr={lr}', --epochs=2, --keeps_lr=1");
  EXPECT_EQ(stale.status, 1);
  EXPECT_THAT(stale.out, HasSubstr("Have the script set lr from its arguments"));
}

TEST_F(CommandCheckpoints, APathThatTrialsWouldShareIsRefused) {
  for (const char* shared : {"save", "/tmp/save", "'{trial_dir}/../save'", "'{trial_dir}/*'"}) {
    const Outcome refused = run_corral({"plan", study_of("--lr=1"), "--simulate", "1", "--set",
                                        std::string("checkpoint.path=") + shared});
    EXPECT_EQ(refused.status, 2) << shared;
    EXPECT_THAT(refused.err, HasSubstr("checkpoint.path: "));
  }
}

}  // namespace
}  // namespace corral::test
