#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include "runtime/random.h"
#include "scheduler/topology/cuda.h"
#include "study/store/layout.h"
#include "study/store/rows.h"
#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

namespace corral::test {
namespace {

namespace fs = std::filesystem;
using namespace detail;

/// A trainable whose state is a hash of every learning rate that it was trained with.
void wanders(Trial& trial) {
  [[maybe_unused]] static const bool has_daemon = (leave_a_daemon(), true);
  if (trial.device() == 0 && try_first_gpu()) throw std::runtime_error("its GPU does not work");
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

bool is_stopped(pid_t pid) {
  return try_read_file("/proc/" + std::to_string(pid) + "/stat").value_or("").find(") T") !=
         std::string::npos;
}

/// Runs PBT studies to their ends, while things go wrong at random.
class Ordeal {
 public:
  /// `node` has the flags that choose the node, and `variables` go to each driver.
  Ordeal(fs::path folder, std::string file, std::vector<std::string> node, Environment variables)
      : folder_(std::move(folder)),
        file_(std::move(file)),
        node_(std::move(node)),
        variables_(std::move(variables)) {
    variables_["TMPDIR"] = folder_ / "tmp";
    variables_["CORRAL_LOCK_DIR"] = folder_ / "locks";
    for (const char* name : {"tmp", "locks"}) fs::create_directory(folder_ / name);
  }

  /// Every other study is synchronous, and must then end as one does that nothing disturbs.
  void run(int faults) {
    const fs::path calm = folder_ / "calm";
    ASSERT_EQ(run_corral(run_line(calm, /*synchronous=*/true), variables_).status, 0);
    int studies = 0;
    for (; total_ < faults && !::testing::Test::HasFailure(); ++studies) {
      const bool synchronous = (studies + (node_.size() / 2)) % 2 == 0;
      out_ = folder_ / ("study-" + std::to_string(++names_));
      std::vector<std::string> line = run_line(out_, synchronous);
      while (!run_driver(line)) line = {"resume", out_};
      expect_whole();
      if (!synchronous) continue;
      EXPECT_EQ(each(read_result(out_), &TrialResult::metrics),
                each(read_result(calm), &TrialResult::metrics));
    }
    EXPECT_GT(counts_["kill driver"], 0);
    std::cout << total_ << " faults in " << studies
              << " studies: " << ::testing::PrintToString(counts_) << '\n';
  }

 private:
  std::vector<std::string> run_line(const fs::path& out, bool synchronous) const {
    std::vector<std::string> line{"run",
                                  file_,
                                  "--out",
                                  out,
                                  "--set",
                                  synchronous ? "policy={pbt: {interval: 2, synchronous: true}}"
                                              : "policy={pbt: {interval: 2}}"};
    line.insert(line.end(), node_.begin(), node_.end());
    return line;
  }

  /// Starts a driver and disturbs it until it ends. Returns true if it finished the study.
  bool run_driver(std::vector<std::string> line) {
    const bool has_tiny_store = random_.index(3) == 0;
    if (has_tiny_store) count("shrink the store");
    line.insert(line.end(), {"--store-size", has_tiny_store ? "4KiB" : "1GiB"});
    const int before = reports();
    const std::vector<fs::path> blocked =
        random_.index(2) == 0 ? block_manifests() : std::vector<fs::path>();
    Process driver(corral_command(line), variables_);
    const bool blocks_for_good = !blocked.empty() && random_.index(4) == 0;
    if (!blocked.empty()) unblock_manifests(driver, blocked, blocks_for_good);

    for (bool killed = false; !killed && is_alive(driver.pid());) {
      const int moment = std::max(before + 1, reports() + static_cast<int>(random_.index(16)));
      if (!eventually([&] { return reports() >= moment || !is_alive(driver.pid()); }))
        throw Error("the study is stuck:\n" + driver.err());
      if (is_alive(driver.pid())) killed = disturb(driver);
    }
    const Outcome outcome = driver.wait();
    const bool had_to_stop = blocks_for_good || outcome.err.find("in a row") != std::string::npos;
    if (outcome.status != 0 && outcome.status != 128 + SIGKILL && !had_to_stop)
      throw Error(outcome.err);
    EXPECT_THAT(outcome.err, Not(HasSubstr("damaged")));
    EXPECT_TRUE(eventually([&] { return driver.family().empty(); }));
    // Shared buffers are memfds, which end with the last process. A driver that is killed while it
    // has no launcher leaves its sockets to the next.
    EXPECT_LE(names_in(folder_ / "tmp").size(), outcome.status == 0 ? 0 : 1) << "sockets are left";
    return outcome.status == 0;
  }

  /// Returns true if it has killed the driver.
  bool disturb(const Process& driver) {
    const std::vector<std::string> roles{"rank", "rank", "keeper", "launcher", "driver", "driver"};
    const std::string& role = roles[random_.index(roles.size())];
    const std::vector<pid_t> pids =
        role == "driver" ? std::vector{driver.pid()} : driver.family("corral-" + role);
    const std::size_t kind = random_.index(10);
    if (kind == 0) {
      count("move the folder");
      const fs::path moved = folder_ / ("study-" + std::to_string(++names_));
      fs::rename(std::exchange(out_, moved), moved);
    } else if (kind == 1) {
      const std::string name = random_.index(2) == 0 ? "tmp" : "locks";
      count("empty " + name);
      std::error_code made_again_meanwhile;
      for (const std::string& entry : names_in(folder_ / name))
        fs::remove_all(folder_ / name / entry, made_again_meanwhile);
    } else if (kind < 4 && !pids.empty()) {
      count("stop " + role);
      stop(pids[random_.index(pids.size())], role == "keeper" || role == "launcher");
    } else if (!pids.empty()) {
      count("kill " + role);
      kill(pids[random_.index(pids.size())], role == "keeper");
      return role == "driver";
    }
    return false;
  }

  static void stop(pid_t pid, bool corral_continues_it) {
    ::kill(pid, SIGSTOP);
    // A rank that has only just been forked still has its keeper's name, but leads no session.
    if (corral_continues_it && ::getsid(pid) == pid) {
      EXPECT_TRUE(eventually([&] { return !has_pending_stop(pid) && !is_stopped(pid); }));
      return;
    }
    eventually([&] { return is_stopped(pid) || !is_alive(pid); });
    ::kill(pid, SIGCONT);
  }

  static bool has_pending_stop(pid_t pid) {
    const std::string status =
        try_read_file("/proc/" + std::to_string(pid) + "/status").value_or("");
    const std::size_t mask = status.find("ShdPnd:\t");
    return mask != std::string::npos && is_alive(pid) &&
           (std::stoull(status.substr(mask + 8, 16), nullptr, 16) >> (SIGSTOP - 1U) & 1U) != 0;
  }

  /// After a keeper it waits until the orphans are gone. If the launcher and the driver were killed
  /// before that, no process would be left to clean up.
  static void kill(pid_t pid, bool is_keeper) {
    std::vector<pid_t> family{pid};
    for (std::size_t next = 0; is_keeper && next < family.size(); ++next)
      std::ranges::copy(children_of(family[next]), std::back_inserter(family));
    ::kill(pid, SIGKILL);
    EXPECT_TRUE(eventually([&] { return std::ranges::none_of(family, is_alive); }));
  }

  /// Makes each checkpoint that a trial would resume from unreadable, with a link to itself.
  std::vector<fs::path> block_manifests() {
    std::vector<fs::path> blocked;
    if (reports() < 0) return blocked;
    Database database(database_file(out_), Database::Access::read);
    for (const TrialRecord& trial : get_trials(database)) {
      if (trial.finished() || trial.checkpoints.empty()) continue;
      const fs::path file =
          checkpoint_folder(out_, trial.checkpoints.back().checkpoint) / "manifest.json";
      if (fs::is_symlink(file)) continue;
      fs::rename(file, fs::path(file) += ".whole");
      fs::create_symlink(file.filename(), file);
      blocked.push_back(file);
    }
    return blocked;
  }

  void unblock_manifests(const Process& driver, const std::vector<fs::path>& blocked,
                         bool after_its_end) {
    count(after_its_end ? "fail reads for good" : "fail reads for a while");
    EXPECT_TRUE(eventually([&] {
      return !is_alive(driver.pid()) ||
             (!after_its_end && driver.err().find("trying again") != std::string::npos);
    }));
    std::error_code no_longer_needed;
    for (const fs::path& file : blocked)
      fs::rename(fs::path(file) += ".whole", file, no_longer_needed);
  }

  /// The number of stored reports, or -1 until the study has records.
  int reports() const {
    try {
      return Database(database_file(out_), Database::Access::read)
          .one("SELECT count(*) AS n FROM reports")
          .get<int>("n");
    } catch (const Error&) {
      return -1;
    }
  }

  void count(const std::string& fault) {
    ++counts_[fault];
    ++total_;
  }

  void expect_whole() const {
    const StudyResult result = read_result(out_);
    EXPECT_EQ(each(result, &TrialResult::state), std::vector(6, TrialState::completed));
    EXPECT_EQ(each(result, &TrialResult::iterations), std::vector<std::int64_t>(6, 40));
    EXPECT_GT(expect_unbroken_lineage(reports_of(out_)), 0);

    Database database(database_file(out_), Database::Access::read);
    std::set<fs::path> recorded;
    std::set<fs::path> found;
    for (const TrialRecord& trial : get_trials(database)) {
      EXPECT_NE(trial.current_checkpoint(), nullptr);
      for (const CheckpointRecord& save : trial.checkpoints)
        recorded.insert(checkpoint_folder(out_, save.checkpoint));
      for (const auto& entry : fs::directory_iterator(checkpoints_folder(out_, trial.id)))
        found.insert(entry.path());
    }
    EXPECT_EQ(found, recorded);
    for (const std::string& name : names_in(folder_)) {
      EXPECT_TRUE(!name.starts_with("study-") || fs::exists(database_file(folder_ / name)))
          << "something was written where a study used to be";
    }
  }

  fs::path folder_;
  std::string file_;
  std::vector<std::string> node_;
  Environment variables_;
  fs::path out_;
  int names_ = 0;
  std::map<std::string, int> counts_;
  int total_ = 0;
  Random random_{1 + node_.size()};
};

constexpr const char* kStudy = R"(trials: 6
resources: {gpus: 2}
space: {lr: {loguniform: [1e-4, 1]}}
stop: {iterations: 40}
checkpoint: {every: 3}
max_failures: 1000000
)";

int faults_on_each_node() { return get_env("CORRAL_SOAK") ? 500 : 20; }

using Chaos = ScratchTest;

TEST_F(Chaos, StudiesLoseNothingAndLeaveNothingWhateverGoesWrong) {
  Ordeal(path(""), study_file("wanders", kStudy), {"--simulate", "8"}, {})
      .run(faults_on_each_node());
}

using ChaosOnStandIn = StandInTest;

TEST_F(ChaosOnStandIn, StudiesLoseNothingAndLeaveNothingWhateverGoesWrong) {
  install(switched_gpus(8));
  Ordeal(path(""), study_file("wanders", kStudy), {}, environment()).run(faults_on_each_node());
}

}  // namespace

void register_chaos_trainables(Registry& registry) { registry.trainable("wanders", wanders); }

}  // namespace corral::test
