#include <csignal>
#include <iostream>
#include <thread>

#include "runtime/random.h"
#include "study/store/layout.h"
#include "study/store/rows.h"
#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

namespace corral::test {
namespace {

using namespace detail;

/// A trainable whose state is a hash of every learning rate that it was trained with.
void wanders(Trial& trial) {
  [[maybe_unused]] static const bool has_daemon = (leave_a_daemon(), true);
  std::int64_t trace = 0;
  trial.track("trace", trace, Scope::per_rank);
  const auto lr = trial.config().get<double>("lr");
  while (true) {
    std::this_thread::sleep_for(3ms);  // The work.
    const double before = trial.mean(static_cast<double>(trace));
    trace = ((trace * 31) + static_cast<std::int64_t>(lr * 1e9) + trial.rank()) % 1'000'000'007;
    const double after = trial.mean(static_cast<double>(trace));
    trial.report(
        {{"score", std::fmod(after, 97)}, {"lr", lr}, {"before", before}, {"after", after}});
  }
}

class Chaos : public ScratchTest {
 protected:
  /// Runs one PBT study to its end, while killing its processes at random.
  void run_to_end_with_kills(const std::string& out) {
    const std::string file = study_file("wanders", R"(trials: 6
resources: {gpus: 2}
space: {lr: {loguniform: [1e-4, 1]}}
policy: {pbt: {interval: 2}}
stop: {iterations: 40}
checkpoint: {every: 3}
max_failures: 1000000
)");
    std::vector<std::string> arguments{"run", file, "--simulate", "8", "--out", out};
    while (!run_with_kills(arguments, out)) arguments = {"resume", out};
  }

  static void expect_whole(const std::filesystem::path& out) {
    const StudyResult result = read_result(out);
    EXPECT_EQ(each(result, &TrialResult::state), std::vector(6, TrialState::completed));
    EXPECT_EQ(each(result, &TrialResult::iterations), std::vector<std::int64_t>(6, 40));
    EXPECT_GT(expect_unbroken_lineage(reports_of(out)), 0);

    Database database(database_file(out), Database::Access::read);
    std::set<std::filesystem::path> recorded;
    std::set<std::filesystem::path> found;
    for (const TrialRecord& trial : get_trials(database)) {
      EXPECT_NE(trial.current_checkpoint(), nullptr);
      for (const CheckpointRecord& save : trial.checkpoints)
        recorded.insert(checkpoint_folder(out, save.checkpoint));
      for (const auto& entry :
           std::filesystem::directory_iterator(checkpoints_folder(out, trial.id)))
        found.insert(entry.path());
    }
    EXPECT_EQ(found, recorded);
  }

  std::map<std::string, int> kills;
  int total = 0;

 private:
  /// The number of stored reports, or -1 until the study has records.
  static int reports_in(const std::filesystem::path& out) {
    try {
      return Database(database_file(out), Database::Access::read)
          .one("SELECT count(*) AS n FROM reports")
          .get<int>("n");
    } catch (const Error&) {
      return -1;
    }
  }

  /// Kills a keeper, and waits until its orphans are gone. If the launcher and the driver were
  /// killed before that, no process would be left to clean up.
  static void kill_keeper(pid_t keeper) {
    std::vector<pid_t> family{keeper};
    for (std::size_t next = 0; next < family.size(); ++next)
      std::ranges::copy(children_of(family[next]), std::back_inserter(family));
    ::kill(keeper, SIGKILL);
    EXPECT_TRUE(eventually([&] { return std::ranges::none_of(family, is_alive); }));
  }

  /// Starts a driver and kills processes until it ends. Returns true if it finished the study.
  bool run_with_kills(const std::vector<std::string>& arguments, const std::string& out) {
    const std::vector<std::string> kinds{"corral-rank", "corral-rank", "corral-keeper",
                                         "corral-launcher", "driver"};
    std::filesystem::create_directory(path("tmp"));
    Process driver(corral_command(arguments), {{"TMPDIR", path("tmp")}});
    const int before = reports_in(out);
    for (bool killed = false; !killed && is_alive(driver.pid());) {
      const int moment =
          std::max(before + 1, reports_in(out) + static_cast<int>(random_.index(16)));
      if (!eventually([&] { return reports_in(out) >= moment || !is_alive(driver.pid()); }))
        throw Error("the study is stuck:\n" + driver.err());
      const std::string& kind = kinds[random_.index(kinds.size())];
      killed = kind == "driver";
      const std::vector<pid_t> victims = killed ? std::vector{driver.pid()} : driver.family(kind);
      if (victims.empty() || !is_alive(driver.pid())) continue;
      if (kind == "corral-keeper") {
        kill_keeper(victims[random_.index(victims.size())]);
      } else {
        ::kill(victims[random_.index(victims.size())], SIGKILL);
      }
      ++kills[kind];
      ++total;
    }
    const Outcome outcome = driver.wait();
    if (outcome.status != 0 && outcome.status != 128 + SIGKILL) throw Error(outcome.err);
    EXPECT_TRUE(eventually([&] { return driver.family().empty(); }));
    // Shared buffers are memfds, which end with the last process. A driver that is killed while it
    // has no launcher leaves its sockets to the next.
    EXPECT_LE(names_in(path("tmp")).size(), outcome.status == 0 ? 0 : 1) << "sockets are left";
    return outcome.status == 0;
  }

  Random random_{1};
};

TEST_F(Chaos, PbtStudiesLoseNothingAndLeaveNothingWhateverIsKilled) {
  const int wanted = get_env("CORRAL_SOAK") ? 1000 : 40;
  int studies = 0;
  while (total < wanted && !HasFailure()) {
    const std::string out = path("study-" + std::to_string(studies++));
    run_to_end_with_kills(out);
    expect_whole(out);
  }
  EXPECT_GT(kills["driver"], 0);
  std::cout << total << " kills in " << studies << " studies: " << ::testing::PrintToString(kills)
            << '\n';
}

}  // namespace

void register_chaos_trainables(Registry& registry) { registry.trainable("wanders", wanders); }

}  // namespace corral::test
