#include <csignal>
#include <set>

#include "actors/counter.h"
#include "workers.h"

namespace corral::test {
namespace {

/// Leaves a folder behind when it is destroyed.
class Tidy {
 public:
  static constexpr auto interface() {
    return Actor<Tidy(std::filesystem::path)>("Tidy").method<&Tidy::mark>("mark");
  }

  explicit Tidy(std::filesystem::path mark) : mark_(std::move(mark)) {}
  Tidy(const Tidy&) = delete;
  Tidy& operator=(const Tidy&) = delete;
  ~Tidy() {
    std::error_code ignored;
    std::filesystem::create_directory(mark_, ignored);
  }

  std::filesystem::path mark() const { return mark_; }

 private:
  std::filesystem::path mark_;
};

std::ptrdiff_t descriptors_of(const std::string& process) {
  return std::distance(std::filesystem::directory_iterator("/proc/" + process + "/fd"), {});
}

/// A number from /proc/PROCESS/status.
int status_field(const std::string& process, const std::string& name) {
  const std::string status = detail::try_read_file("/proc/" + process + "/status").value_or("");
  return std::stoi(status.substr(status.find(name + ":") + name.size() + 1));
}

using Lifetime = ActorTest;

TEST_F(Lifetime, ARequestThatCanNeverFitThrowsAtOnce) {
  EXPECT_THAT(error_of<Infeasible>([&] { cluster.spawn<Counter>({.gpus = 5}, 0); }),
              HasSubstr("Counter needs 5 GPUs, and the simulated node has 4"));
  EXPECT_THROW(cluster.spawn<Counter>({.gpus = -1}, 0), InvalidInput);
}

TEST_F(Lifetime, AGroupWaitsForAllItsResourcesSaysWhyAndMayTimeOut) {
  auto holder = cluster.spawn<Counter>({.gpus = 2}, 0);
  const auto impatient = cluster.spawn<Counter>({.gpus = 3, .timeout = 20ms}, 0);
  EXPECT_THAT(error_of<NotPlaced>([&] { impatient.call<&Counter::pid>().get(); }),
              HasSubstr("not placed within 0.02 s: it needs 3 GPUs"));

  const auto group = cluster.spawn_group<Counter>({.gpus = 4}, 0);
  const auto ranks = group.call_all<&Counter::rank>();
  const auto withdrawn = group[0].call<&Counter::add>(1);
  withdrawn.cancel();
  EXPECT_THROW(withdrawn.get(), Cancelled);
  EXPECT_EQ(group.waiting_for(), "needs 4 GPUs, and 2 of 4 are free");
  EXPECT_THAT(error_of<Timeout>([&] { ranks[0].get(10ms); }), HasSubstr("2 of 4 are free"));
  holder = {};
  EXPECT_THAT(gather(ranks), ElementsAre(0, 1, 2, 3));
  EXPECT_EQ(group.waiting_for(), "");
}

TEST_F(Lifetime, AKillInMidCallFailsEveryPendingCallWithTheSignal) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  const pid_t pid = counter.call<&Counter::pid>().get();
  const std::vector pending{block(counter), counter.call<&Counter::add>(1)};
  ::kill(pid, SIGKILL);
  for (const auto& future : pending)
    EXPECT_THAT(error_of<ActorDied>([&] { future.get(); }), HasSubstr("signal 9 (SIGKILL)"));
  EXPECT_THROW(counter.call<&Counter::add>(1).get(), ActorDied);
}

TEST_F(Lifetime, OneRanksExitEndsItsWholeGroup) {
  for (const int status : {0, 3}) {
    const auto group = cluster.spawn_group<Counter>({.gpus = 4}, status);
    const std::vector<pid_t> pids = gather(group.call_all<&Counter::pid>());
    EXPECT_THAT(error_of<ActorDied>([&] { group[2].call<&Counter::exit>().get(); }),
                HasSubstr("rank 2 exited with status " + std::to_string(status)));
    EXPECT_TRUE(eventually([&] { return std::ranges::none_of(pids, is_alive); }));
  }
}

TEST_F(Lifetime, AConstructorsExceptionIsTheCauseOfDeath) {
  EXPECT_THAT(
      error_of<ActorDied>([&] { cluster.spawn<Counter>({}, -1).call<&Counter::pid>().get(); }),
      HasSubstr("threw in its constructor: a negative start"));
}

TEST_F(Lifetime, ARestartConstructsTheActorAgainAndRepeatsNoCall) {
  const auto counter = cluster.spawn<Counter>({.gpus = 1, .max_restarts = 2}, 10);
  for (int life = 0; life < 3; ++life) {
    EXPECT_EQ(counter.call<&Counter::add>(1).get(), 11);
    EXPECT_THROW(counter.call<&Counter::exit>().get(), ActorDied);
  }
  EXPECT_THAT(error_of<ActorDied>([&] { counter.call<&Counter::add>(1).get(); }),
              HasSubstr("exited with status 11"));
}

TEST_F(Lifetime, StoppingOrDroppingRunsTheDestructorAndKillingDoesNot) {
  const auto start = [&](const std::string& name) {
    const auto tidy = cluster.spawn<Tidy>({}, path(name));
    tidy.call<&Tidy::mark>().get();
    return tidy;
  };
  start("stopped").stop();
  start("killed").kill();
  start("dropped");
  EXPECT_TRUE(std::filesystem::exists(path("stopped")));
  EXPECT_TRUE(eventually([&] { return std::filesystem::exists(path("dropped")); }));
  EXPECT_FALSE(std::filesystem::exists(path("killed")));
}

TEST_F(Lifetime, ACallThatNobodyWaitsForRunsAndThenFreesItsActor) {
  cluster.spawn<Counter>({.gpus = 4}, 0).call<&Counter::block_until>(path("gate"));
  unblock();
  const auto next = cluster.spawn<Counter>({.gpus = 4}, 0);
  EXPECT_TRUE(eventually([&] { return next.waiting_for().empty(); }));
  EXPECT_TRUE(std::filesystem::exists(path("gate.begun")));
}

TEST_F(Lifetime, DestroyingTheClusterEndsItsActorsAndTheirHandlesThenThrow) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  const pid_t pid = counter.call<&Counter::pid>().get();
  const Object<int> object = cluster.put(1);
  cluster = Cluster({.simulate = 1});
  EXPECT_FALSE(is_alive(pid));
  EXPECT_THAT(error_of<ActorDied>([&] { counter.call<&Counter::pid>().get(); }),
              HasSubstr("the cluster shut down"));
  EXPECT_THAT(error_of([&] { object.get(); }), HasSubstr("the cluster has shut down"));
}

TEST_F(Lifetime, TwoHundredActorsLiveAtOnce) {
  std::vector<Handle<Counter>> counters(200);
  std::vector<Future<pid_t>> futures;
  for (Handle<Counter>& counter : counters) {
    counter = cluster.spawn<Counter>({}, 0);
    futures.push_back(counter.call<&Counter::pid>());
  }
  const std::vector<pid_t> pids = gather(futures);
  EXPECT_EQ(std::set(pids.begin(), pids.end()).size(), 200);
  EXPECT_TRUE(std::ranges::all_of(pids, is_alive));
}

class Churn : public ActorTest {
 protected:
  void cycle(int times) const {
    for (int i = 0; i < times; ++i) {
      const auto counter = cluster.spawn<Counter>({.gpus = 1}, i);
      ASSERT_EQ(counter.call<&Counter::add>(1).get(), i + 1);
      counter.stop();
    }
  }

  void expect_flat_over(int cycles) const {
    constexpr int kSlackKib = 1024;
    const auto anchor = cluster.spawn<Counter>({}, 0);
    const int keeper = status_field(std::to_string(anchor.call<&Counter::pid>().get()), "PPid");
    const std::vector<std::string> watched{
        "self", std::to_string(status_field(std::to_string(keeper), "PPid"))};
    cycle(50);
    std::map<std::string, std::pair<std::ptrdiff_t, int>> before;
    for (const std::string& process : watched)
      before[process] = {descriptors_of(process), status_field(process, "RssAnon")};
    cycle(cycles);
    for (const std::string& process : watched) {
      EXPECT_TRUE(eventually([&] { return descriptors_of(process) <= before[process].first; }))
          << process;
      const int growth_kib = status_field(process, "RssAnon") - before[process].second;
      RecordProperty("growth_kib_" + process, growth_kib);
      EXPECT_LT(growth_kib, kSlackKib) << process;
    }
  }
};

TEST_F(Churn, TenThousandCyclesLeaveDescriptorsAndMemoryFlat) {
  if (!detail::get_env("CORRAL_SOAK")) GTEST_SKIP() << "a soak test: set CORRAL_SOAK=1 to run it";
  expect_flat_over(10'000);
}

}  // namespace

void register_lifetime_actors(Registry& registry) { registry.actor<Tidy>(); }

}  // namespace corral::test
