#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "study/store/database.h"
#include "study/store/driver_lock.h"
#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

/// What happens around a study: to its folder, its output, its processes and its machine.

namespace corral::test {
namespace {

namespace fs = std::filesystem;
using detail::Database;
using detail::get_env;
using ::testing::Each;

/// Sums its trial's number up, in a state of `megabytes`. After its first report it waits for the
/// file in the variable GATE, and from then on leaves a file in its folder in each iteration.
void sums(Trial& trial) {
  std::string padding(trial.config().get("megabytes", 0) << 20U, 'x');
  int total = 0;
  trial.track("padding", padding, Scope::per_rank);
  trial.track("total", total);
  while (true) {
    if (const auto gate = get_env("GATE"); gate && trial.iteration() > 0)
      eventually([&] { return fs::exists(*gate); });
    if (!std::ofstream(trial.folder() / "touched")) throw std::runtime_error("cannot touch");
    trial.report({{"score", total += trial.id() + 1}, {"padding", padding.size()}});
  }
}

/// Fails as a trial does that has met the limit on processes.
void throws_at_once(Trial& /*trial*/) { throw std::runtime_error("can't start new thread"); }

class Surroundings : public ScratchTest {
 protected:
  static constexpr const char* kFour = "trials: 4\nstop: {iterations: 3}\ncheckpoint: {every: 1}\n";

  std::vector<std::string> run_line(const std::string& rest, const std::string& out = "out",
                                    const std::string& trainable = "sums") const {
    return {"run", study_file(trainable, rest), "--simulate", "2", "--out", path(out)};
  }

  /// Returns once two trials wait at the gate, with their checkpoints on disk.
  std::unique_ptr<Process> start_gated(Environment variables = {},
                                       const std::string& rest = kFour) {
    variables["GATE"] = path("gate");
    auto driver = std::make_unique<Process>(corral_command(run_line(rest)), variables);
    EXPECT_TRUE(eventually([&] {
      StudyResult result;
      error_of<InvalidInput>([&] { result = read_result(path("out")); });
      return result.trials.size() >= 2 && !result.trials[0].checkpoint.empty() &&
             !result.trials[1].checkpoint.empty();
    })) << driver->err();
    return driver;
  }

  /// Leaves a study whose first two trials have checkpoints of their first iteration.
  void leave_killed_study(const std::string& out = "out") {
    const auto driver = start_gated();
    ::kill(driver->pid(), SIGKILL);
    driver->wait();
    ASSERT_TRUE(eventually([&] { return driver->family().empty(); }));
    fs::rename(path("out"), path(out));
  }

  void open_gate() const { write("gate", ""); }

  void expect_all_four_right(const Outcome& outcome, const std::string& out = "out") const {
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const StudyResult result = read_result(path(out));
    EXPECT_THAT(each(result, &TrialResult::state), Each(TrialState::completed));
    EXPECT_THAT(each(result, &TrialResult::score), ElementsAre(3, 6, 9, 12));
  }

  static bool says(const Process& process, const std::string& words) {
    return eventually([&] { return process.err().find(words) != std::string::npos; });
  }

  /// Runs corral after some shell commands, such as `ulimit`.
  static Outcome run_after(const std::string& script, std::vector<std::string> arguments) {
    arguments = corral_command(std::move(arguments));
    arguments.insert(arguments.begin(), {"bash", "-c", script + R"(; exec "$@")", "bash"});
    return Process(arguments).wait();
  }

  /// Every file below the folder, with its contents.
  static std::map<fs::path, std::optional<std::string>> contents_of(const fs::path& folder) {
    std::map<fs::path, std::optional<std::string>> contents;
    for (const auto& entry : fs::recursive_directory_iterator(folder))
      contents[entry.path()] = detail::try_read_file(entry.path());
    return contents;
  }
};

// The folder.

TEST_F(Surroundings, AStudyCarriesOnWhereItsFolderIsMovedTo) {
  const auto driver = start_gated();
  fs::rename(path("out"), path("moved"));
  expect_all_four_right(run_corral(run_line(kFour)));
  const auto other = contents_of(path("out"));
  open_gate();
  const Outcome outcome = driver->wait();
  expect_all_four_right(outcome, "moved");
  EXPECT_THAT(outcome.out, HasSubstr(path("moved/checkpoints")));
  EXPECT_TRUE(fs::exists(path("moved/trials/3/touched")));
  EXPECT_TRUE(fs::exists(path("moved/tensorboard/trial-3")));
  EXPECT_EQ(contents_of(path("out")), other);
}

TEST_F(Surroundings, ACommandThatFailsBecauseItsFolderHasMovedRunsAgainForFree) {
  write("train.sh", R"(touch up; until [ -e gate ]; do sleep 0.01; done
touch "$1/model" && echo 'corral: {"score": 1}')");
  Process driver(corral_command(
      {"run", write("s.yaml", "command: [sh, train.sh, '{trial_dir}']\nmetric: score\nmode: min"),
       "--simulate", "1", "--out", path("out")}));
  ASSERT_TRUE(eventually([&] { return fs::exists(path("up")); }));
  fs::rename(path("out"), path("moved"));
  open_gate();
  EXPECT_EQ(driver.wait().status, 0);
  EXPECT_TRUE(fs::exists(path("moved/trials/0/model")));
  EXPECT_FALSE(fs::exists(path("out")));
}

TEST_F(Surroundings, AStudyWhoseFolderIsDeletedOrEmptiedStopsAndLeavesItsSuccessorAlone) {
  for (const bool keeps_the_folder : {false, true}) {
    fs::remove_all(path("out"));
    const auto driver = start_gated();
    ::kill(driver->pid(), SIGSTOP);  // Or it would race with the deletion.
    for (const std::string& name : names_in(path("out"))) fs::remove_all(path("out") / name);
    if (!keeps_the_folder) fs::remove(path("out"));
    Process successor(corral_command(run_line(kFour)));
    ::kill(driver->pid(), SIGCONT);
    const Outcome stopped = driver->wait();
    EXPECT_EQ(stopped.status, 1);
    EXPECT_THAT(stopped.err, HasSubstr("was deleted or replaced while the study ran"));
    EXPECT_THAT(driver->family(), IsEmpty());
    expect_all_four_right(successor.wait());
  }
}

TEST_F(Surroundings, DeletingTheDriversLockLetsNoSecondDriverIn) {
  const auto driver = start_gated();
  fs::remove(path("out/driver.lock"));
  EXPECT_THAT(run_corral({"resume", path("out")}).err, HasSubstr("another corral is running"));
  EXPECT_TRUE(eventually([&] { return detail::DriverLock::is_held(path("out")); }));
  open_gate();
  expect_all_four_right(driver->wait());
}

TEST_F(Surroundings, TheStudysFilesFollowTheUmask) {
  expect_all_four_right(run_after("umask 007", run_line(kFour)));
  for (const auto& entry : fs::recursive_directory_iterator(path("out"))) {
    EXPECT_EQ(entry.status().permissions(), fs::perms(entry.is_directory() ? 0770 : 0660))
        << entry.path();
  }
}

// Checkpoints.

TEST_F(Surroundings, AnotherTrialsOrStudysCheckpointIsRefusedAndLeftAsItIs) {
  leave_killed_study("other");
  leave_killed_study();
  fs::rename(path("out/checkpoints/1"), path("own"));
  for (const auto& [source, words] :
       {std::pair("out/checkpoints/0", "is that of trial 0 at iteration 1; put the right one back"),
        std::pair("other/checkpoints/1", "is another study's")}) {
    fs::copy(path(source), path("out/checkpoints/1"), fs::copy_options::recursive);
    const Outcome refused = run_corral({"resume", path("out")}, {{"GATE", path("own")}});
    EXPECT_EQ(refused.status, 1);
    EXPECT_THAT(refused.err, HasSubstr(path("out/checkpoints/1/iteration-1 ").string() + words));
    EXPECT_THAT(names_in(path("out/checkpoints/1")), ElementsAre("iteration-1"));
    fs::remove_all(path("out/checkpoints/1"));
  }
  fs::rename(path("own"), path("out/checkpoints/1"));
  expect_all_four_right(run_corral({"resume", path("out")}));
}

TEST_F(Surroundings, AReadErrorIsRetriedAndThenStopsTheStudyWithNothingRenamed) {
  leave_killed_study();
  // A link to itself cannot be opened, and is not missing either.
  const fs::path file = path("out/checkpoints/0/iteration-1/total.msgpack");
  fs::rename(file, path("whole"));
  fs::create_symlink(file.filename(), file);
  const Outcome stopped = run_corral({"resume", path("out")});
  EXPECT_EQ(stopped.status, 1);
  EXPECT_THAT(stopped.err, AllOf(HasSubstr("cannot be read, and is left as it is"),
                                 HasSubstr("Too many levels of symbolic links"),
                                 HasSubstr("To carry on: corral resume"), Not(HasSubstr("/proc"))));
  EXPECT_THAT(names_in(path("out/checkpoints/0")), ElementsAre("iteration-1"));

  Process resumed(corral_command({"resume", path("out")}));
  ASSERT_TRUE(says(resumed, "trying again"));
  fs::rename(path("whole"), file);
  expect_all_four_right(resumed.wait());
  EXPECT_EQ(reports_of(path("out")).size(), 4 * 3) << "no iteration is done twice";
}

TEST_F(Surroundings, CheckpointsLargerThanTheStoreAreClonedWrittenAndRestored) {
  std::vector<std::string> line = run_line(
      "trials: 3\nresources: {gpus: 2}\nspace: {megabytes: 2}\nstop: {iterations: 4}\npolicy: pbt");
  line.insert(line.end(), {"--store-size", "1MiB"});
  const Outcome outcome = run_corral(line);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("the object store is full"), HasSubstr("cloned")));
  for (const TrialResult& trial : read_result(path("out")).trials) {
    EXPECT_EQ(trial.metrics.at("padding"), 2 << 20);
    EXPECT_GT(fs::file_size(trial.checkpoint / "ranks/1/padding.msgpack"), 2 << 20);
  }
  EXPECT_THAT(names_in(path("out")), Each(Not(::testing::StartsWith("."))));
}

// The output and the database.

TEST_F(Surroundings, APipeThatNobodyReadsHoldsNothingUp) {
  ASSERT_EQ(::mkfifo(path("pipe").c_str(), 0600), 0);
  const detail::Fd pipe(::open(path("pipe").c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  while (::write(pipe.get(), "full", 4) > 0) {
  }
  expect_all_four_right(run_after("exec 2>" + path("pipe").string(), run_line(kFour)));
}

TEST_F(Surroundings, AStudyWaitsForAnotherProgramThatHoldsItsDatabaseAndSaysSo) {
  const auto driver = start_gated();
  Database browser(path("out/study.db"), Database::Access::write);
  browser.run("BEGIN IMMEDIATE");
  open_gate();
  EXPECT_TRUE(says(*driver, "another program holds it"));
  browser.run("ROLLBACK");
  expect_all_four_right(driver->wait());
}

// Processes.

TEST_F(Surroundings, AStoppedLauncherOrKeeperIsContinued) {
  const auto driver = start_gated();
  for (const char* name : {"corral-keeper", "corral-launcher"}) {
    for (const pid_t pid : driver->family(name)) ::kill(pid, SIGSTOP);
  }
  EXPECT_TRUE(says(*driver, "had been stopped, and is continued"));
  ::kill(driver->family("corral-rank").at(0), SIGTERM);  // Only its keeper can tell of that.
  EXPECT_TRUE(says(*driver, "SIGTERM"));
  open_gate();
  driver->wait();
  EXPECT_THAT(driver->family(), IsEmpty());
}

TEST_F(Surroundings, AStoppedRankIsNamed) {
  const auto driver = start_gated();
  const pid_t rank = driver->family("corral-rank").at(0);
  ::kill(rank, SIGSTOP);
  EXPECT_TRUE(says(*driver, "'kill -CONT " + std::to_string(rank) + "' continues it"));
  ::kill(rank, SIGCONT);
  open_gate();
  expect_all_four_right(driver->wait());
}

/// Holds a process as a debugger does. SIGCONT does not move it, and it stays even after SIGKILL,
/// as one does that is stuck in a GPU's driver.
class Held {
 public:
  explicit Held(pid_t pid) : pid_(pid) {
    is_held_ = ::ptrace(PTRACE_SEIZE, pid, nullptr, PTRACE_O_TRACEEXIT) == 0 &&
               ::ptrace(PTRACE_INTERRUPT, pid, nullptr, nullptr) == 0;
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() {
    for (int status = 0; is_held_ && ::kill(pid_, SIGKILL) == 0 &&
                         ::waitpid(pid_, &status, __WALL) == pid_ && WIFSTOPPED(status);)
      ::ptrace(PTRACE_CONT, pid_, nullptr, nullptr);
  }

  explicit operator bool() const { return is_held_; }

 private:
  pid_t pid_;
  bool is_held_;
};

TEST_F(Surroundings, TheGpuOfARankThatCannotBeKilledIsSetAsideAndTheStudyGoesOn) {
  const auto driver =
      start_gated({{"CORRAL_KILL_TIMEOUT", "1"}}, std::string(kFour) + "timeout: {iteration: 2}");
  {
    const Held rank(driver->family("corral-rank").at(0));
    if (!rank) GTEST_SKIP() << "this machine lets no process trace another";
    open_gate();
    const Outcome outcome = driver->wait();
    expect_all_four_right(outcome);
    EXPECT_THAT(outcome.err,
                HasSubstr("is set aside: it is held by a process that cannot be killed"));
  }
  EXPECT_TRUE(eventually([&] { return driver->family().empty(); }));
}

TEST_F(Surroundings, ALauncherThatHangsIsReplacedAtNoCostToItsTrials) {
  const auto driver = start_gated({{"CORRAL_KILL_TIMEOUT", "1"}});
  {
    const Held launcher(driver->family("corral-launcher").at(0));
    if (!launcher) GTEST_SKIP() << "this machine lets no process trace another";
    ASSERT_TRUE(says(*driver, "has not answered as a launcher"));
  }
  open_gate();
  expect_all_four_right(driver->wait());
}

TEST_F(Surroundings, AProgramThatIsStillLoadingEndsWithTheDriver) {
  // The driver's first message shows that it has finished starting the program.
  const fs::path slow =
      write("slow", "#!/bin/sh\nhead -c 1 <&3 >/dev/null\nsleep 600 & touch \"$0.began\"; wait\n");
  fs::permissions(slow, fs::perms::owner_all);
  const std::string file = write("s.yaml", "program: slow\ntrainable: t\nmetric: m\nmode: min");
  for (const int signal : {SIGINT, SIGKILL}) {
    Process driver(corral_command({"run", file, "--simulate", "1", "--out", path("out")}),
                   {{"TMPDIR", path("")}});
    ASSERT_TRUE(eventually([&] { return fs::remove(path("slow.began")); }));
    ::kill(driver.pid(), signal);
    EXPECT_EQ(driver.wait().status, 128 + signal);
    EXPECT_TRUE(eventually([&] { return driver.family().empty(); }));
    if (signal == SIGINT) {
      EXPECT_THAT(names_in(path("")), ElementsAre("s.yaml", "slow"));
    }
  }
}

// The machine.

TEST_F(Surroundings, AnEmptiedTemporaryFolderIsMadeAgain) {
  fs::create_directory(path("tmp"));
  // Warm ranks would need no new sockets.
  const auto driver = start_gated({{"TMPDIR", path("tmp")}}, std::string(kFour) + "warm: false");
  std::error_code made_again_meanwhile;
  fs::remove_all(path("tmp"), made_again_meanwhile);
  open_gate();
  const Outcome restored = driver->wait();
  expect_all_four_right(restored);
  EXPECT_THAT(restored.err, HasSubstr("corral has made it again"));
  EXPECT_THAT(names_in(path("tmp")), IsEmpty());
}

TEST_F(Surroundings, AHeadThatCannotGoOnStopsTheStudySoThatItCanBeResumed) {
  fs::create_directory(path("tmp"));
  const auto driver = start_gated({{"TMPDIR", path("tmp")}});
  write("file", "");
  ASSERT_EQ(
      ::renameat2(AT_FDCWD, path("file").c_str(), AT_FDCWD, path("tmp").c_str(), RENAME_EXCHANGE),
      0);
  const Outcome stopped = driver->wait();
  EXPECT_EQ(stopped.status, 1);
  EXPECT_THAT(stopped.err, AllOf(HasSubstr("Not a directory"), HasSubstr("To carry on")));
  EXPECT_THAT(driver->family(), IsEmpty());
  expect_all_four_right(run_corral({"resume", path("out")}));
}

TEST_F(Surroundings, AMissingLockFolderIsRefusedBeforeAnyTrialRuns) {
  const Outcome refused = run_corral(run_line(kFour), {{"CORRAL_LOCK_DIR", path("typo")}});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("CORRAL_LOCK_DIR must name a folder that exists"));
  EXPECT_FALSE(fs::exists(path("out")));
}

TEST_F(Surroundings, DeletedGpuLocksStillHoldAndAreMadeAgain) {
  fs::create_directory(path("locks"));
  const Environment locks{{"CORRAL_LOCK_DIR", path("locks")}};
  const auto driver = start_gated(locks);
  ::kill(driver->pid(), SIGSTOP);
  for (const std::string& name : names_in(path("locks"))) fs::remove(path("locks") / name);
  EXPECT_THAT(run_corral({"plan", "--simulate", "2"}, locks).out,
              HasSubstr("each of GPUs 0,1 is held by another corral run"));
  fs::remove(path("locks"));
  ::kill(driver->pid(), SIGCONT);
  EXPECT_TRUE(eventually([&] {
    return fs::exists(path("locks")) && names_in(path("locks")).size() == 3;
  })) << "a lock for each GPU, and the run's claim";
  open_gate();
  expect_all_four_right(driver->wait());
}

TEST_F(Surroundings, EveryLimitOnDescriptorsIsRefusedAtTheStartOrIsEnough) {
  std::set<int> statuses;
  for (int limit = 12; limit <= 92; limit += 5) {
    SCOPED_TRACE(limit);
    fs::remove_all(path("out"));
    const Outcome outcome = run_after("ulimit -n " + std::to_string(limit), run_line(kFour));
    statuses.insert(outcome.status);
    if (outcome.status == 0) continue;
    EXPECT_THAT(outcome.err, HasSubstr("raise 'ulimit -n'"));
    EXPECT_FALSE(fs::exists(path("out"))) << outcome.err;
  }
  EXPECT_THAT(statuses, ElementsAre(0, 1));
}

/// Runs corral as a user who has no other processes, and who does not own the test's files.
class AnotherUser : public Surroundings {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "only root can play another user";
    fs::permissions(path(""), fs::perms::all);
    if (run_as_them({"--version"}).status != 0) GTEST_SKIP() << "other users cannot run this build";
  }

  static Outcome run_as_them(std::vector<std::string> arguments, int most_processes = 1000) {
    const std::string id = std::to_string(1'000'000 + ::getpid());
    arguments = corral_command(std::move(arguments));
    arguments.insert(arguments.begin(),
                     {"setpriv", "--reuid=" + id, "--regid=" + id, "--clear-groups", "prlimit",
                      "--nproc=" + std::to_string(most_processes)});
    return Process(arguments).wait();
  }
};

TEST_F(AnotherUser, IsToldWhenPermissionIsWhatIsLacking) {
  const auto driver = start_gated();
  EXPECT_THAT(run_as_them({"stop", path("out")}).err, HasSubstr("Permission denied"));
  open_gate();
  driver->wait();
  EXPECT_THAT(run_as_them({"resume", path("out")}).err, HasSubstr("Permission denied"));
  for (const char* closed : {"out/study.db", "out"}) {
    fs::permissions(path(closed), fs::perms::owner_all);
    EXPECT_THAT(run_as_them({"status", path("out")}).err, HasSubstr("Permission denied"));
  }
}

TEST_F(AnotherUser, NoLimitOnProcessesIsChargedToATrial) {
  std::set<std::string> outcomes;
  for (int limit = 2; limit <= 32; limit += 3) {
    SCOPED_TRACE(limit);
    fs::remove_all(path("out"));
    const Outcome outcome = run_as_them(run_line("", "out", "throws_at_once"), limit);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("raise 'ulimit -u'"));
    outcomes.insert(fs::exists(path("out"))
                        ? to_string(read_result(path("out")).trials.at(0).state).data()
                        : "refused");
    if (outcomes.contains("pending")) break;
  }
  EXPECT_THAT(outcomes, ElementsAre("pending", "refused"));
}

}  // namespace

void register_surroundings_trainables(Registry& registry) {
  registry.trainable("sums", sums).trainable("throws_at_once", throws_at_once);
}

}  // namespace corral::test
