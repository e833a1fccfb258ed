#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "actors/node/claim_files.h"
#include "runtime/json.h"
#include "runtime/text.h"
#include "support/fixtures.h"
#include "support/records.h"
#include "workers.h"

namespace corral::test {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using ::testing::Each;
using ::testing::SizeIs;

/// Reports how many iterations its state has seen, until the file "release-NAME" appears beside its
/// study's folder NAME.
void counts_up(Trial& trial) {
  std::int64_t count = 0;
  if (trial.config().get("tracks", true)) trial.track("count", count);
  const fs::path study = fs::canonical(trial.folder() / "../..");
  while (!fs::exists(study.parent_path() / ("release-" + study.filename().string()))) {
    std::this_thread::sleep_for(100ms);
    trial.report({{"score", ++count}});
  }
  trial.report({{"score", ++count}});
}

class Locator {
 public:
  static constexpr auto interface() {
    return Actor<Locator()>("Locator").method<&Locator::gpu>("gpu");
  }

  int gpu() const { return gpu_; }

 private:
  int gpu_ = this_actor::gpus().at(0);
};

class NodeQueue : public ScratchTest {
 protected:
  void SetUp() override { fs::create_directory(path("locks")); }

  Environment locks() const { return {{"CORRAL_LOCK_DIR", path("locks")}}; }

  std::vector<std::string> study(const std::string& out, const std::string& keys,
                                 const std::vector<std::string>& flags = {}) const {
    fs::copy_file(study_file("counts_up", "name: " + out + "\n" + keys), path(out + ".yaml"));
    std::vector<std::string> words{"run",     path(out + ".yaml"), "--out",
                                   path(out), "--simulate",        gpus_};
    words.insert(words.end(), flags.begin(), flags.end());
    return corral_command(words);
  }

  std::vector<std::string> exec(std::vector<std::string> flags, const std::string& script) const {
    flags.insert(flags.begin(), {"exec", "--simulate", gpus_});
    flags.insert(flags.end(), {"--", "sh", "-c", script});
    return corral_command(flags);
  }

  /// A script that ends when `release` is called with the name.
  std::string until(const std::string& name) const {
    return "until [ -e " + path("release-" + name).string() + " ]; do sleep 0.05; done";
  }

  void release(const std::string& name) const { write("release-" + name, ""); }

  Config top() const { return run_corral({"top", "--simulate", gpus_, "--json"}, locks()).json(); }

  /// The first letter of the name of each GPU's holder, or "-".
  std::string holders() const {
    std::string letters;
    for (const Value& holder : column<Value>(top(), "gpus", "holder"))
      letters += holder == Value() ? '-' : object_in(holder).get<Value>("name").to_string().at(0);
    return letters;
  }

  /// Waits for these holders, in any order.
  bool come_to(const std::string& letters) const {
    return eventually([&] { return std::ranges::is_permutation(holders(), letters); });
  }

  bool queue_is(const std::vector<std::string>& names) const {
    return eventually([&] { return column<std::string>(top(), "waiting", "name") == names; });
  }

  bool has_running(const std::string& out, std::ptrdiff_t count) const {
    return eventually([&] {
      const Outcome status = run_corral({"status", path(out), "--json"});
      return status.status == 0 &&
             std::ranges::count(column<std::string>(status.json(), "trials", "state"), "running") ==
                 count;
    });
  }

  Outcome steer(std::vector<std::string> flags) const {
    flags.insert(flags.begin(), {"steer", path("a")});
    return run_corral(flags);
  }

  /// Each report's score is its iteration, and none has been undone.
  void expect_no_lost_work(const std::string& out) const {
    for (const StoredReport& report : reports_of(path(out))) {
      ASSERT_EQ(report.metrics.get<int>("score"), report.iteration) << "trial " << report.trial;
      ASSERT_FALSE(report.superseded) << "trial " << report.trial;
    }
  }

  void use_gpus(int count) { gpus_ = std::to_string(count); }

 private:
  std::string gpus_ = "2";
};

TEST_F(NodeQueue, ASecondUsersStudyGetsHalfOfTheNodeAndNeitherLosesAnIteration) {
  if (::geteuid() != 0) GTEST_SKIP() << "playing a second user needs root";
  use_gpus(8);
  for (const char* folder : {"", "locks"})
    fs::permissions(path(folder), fs::perms::all | fs::perms::sticky_bit);
  fs::copy(built("corral"), path("corral"));
  fs::copy(built("core_tests"), path("worker"));
  Process first(study("a", "trials: 8", {"--min-stay", "1s"}), locks());
  ASSERT_TRUE(come_to("aaaaaaaa"));

  std::vector<std::string> theirs = study("b", "trials: 8", {"--set", "program=worker"});
  theirs[0] = path("corral");
  theirs.insert(theirs.begin(), {"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"});
  Process second(theirs, locks());
  ASSERT_TRUE(come_to("aaaabbbb")) << first.err() << second.err();
  EXPECT_THAT(column<std::string>(top(), "gpus", "holder.user"),
              AllOf(testing::Contains("root").Times(4), testing::Contains("nobody").Times(4)));
  EXPECT_THAT(column<int>(top(), "gpus", "holder.pid"), testing::Contains(second.pid()).Times(4));

  release("b");
  EXPECT_EQ(second.wait().status, 0);
  ASSERT_TRUE(come_to("aaaaaaaa"));
  release("a");
  EXPECT_EQ(first.wait().status, 0);
  EXPECT_THAT(each(read_result(path("a")), &TrialResult::attempts),
              AllOf(testing::Contains(1).Times(4), testing::Contains(2).Times(4)));
  expect_no_lost_work("a");
  expect_no_lost_work("b");
}

TEST_F(NodeQueue, ATrialThatSavesNoStateIsNotPausedAndTheWaiterNamesItsHolderOnce) {
  Process first(study("a", "trials: 2\nspace: {tracks: false}", {"--min-stay", "0"}), locks());
  ASSERT_TRUE(come_to("aa"));
  Process second(exec({"--name", "b"}, "true"), locks());
  ASSERT_TRUE(eventually([&] {
    const std::vector<RunClaim> claims = read_claims(path("locks"), simulated_node(2).gpus);
    return claims.size() == 2 &&
           std::ranges::count(claims, Pausing::impossible, &RunClaim::pausing) == 2;
  })) << "the study has tried to save, and found nothing";
  EXPECT_EQ(holders(), "aa");
  release("a");
  EXPECT_THAT(
      second.wait().err,
      testing::StartsWith("corral: the command waits: it needs 1 GPU, and 0 of 2 are free; each of "
                          "GPUs 0,1 is held by another corral run (" +
                          ClaimFile("").identity().user + "'s a, pid " +
                          std::to_string(first.pid()) + ")\n"));
  first.wait();
  EXPECT_THAT(each(read_result(path("a")), &TrialResult::attempts), ElementsAre(1, 1));
}

TEST_F(NodeQueue, ARunThatKeepsItsGpusIsShownAsSuchAndGivesNoneBack) {
  Process first(study("a", "trials: 2", {"--keep-gpus", "--min-stay", "0"}), locks());
  ASSERT_TRUE(come_to("aa"));
  Process second(exec({"--name", "b"}, "true"), locks());
  ASSERT_TRUE(queue_is({"b"}));
  const std::size_t before = reports_of(path("a")).size();
  ASSERT_TRUE(eventually([&] { return reports_of(path("a")).size() > before + 20; }));
  EXPECT_EQ(holders(), "aa");
  EXPECT_THAT(run_corral({"top", "--simulate", "2"}, locks()).out, HasSubstr("keeps its GPUs"));
  EXPECT_THAT(run_corral({"plan", "--simulate", "2"}, locks()).out,
              HasSubstr("GPUs that are free now: none. The queue has 1 run"));
  release("a");
  EXPECT_EQ(second.wait().status, 0);
  first.wait();
  EXPECT_THAT(each(read_result(path("a")), &TrialResult::attempts), ElementsAre(1, 1));
}

TEST_F(NodeQueue, ASmallCommandWaitsBehindALargeOneUntilThatDiesOrIsSuspended) {
  Process holder(exec({"--name", "a"}, until("a")), locks());
  ASSERT_TRUE(come_to("a-"));
  for (const int signal : {SIGKILL, SIGSTOP}) {
    const Process large(exec({"--name", "large", "--gpus", "2"}, "true"), locks());
    ASSERT_TRUE(queue_is({"large"}));
    Process small(exec({"--name", "small"}, "true"), locks());
    ASSERT_TRUE(queue_is({"large", "small"}));
    ASSERT_TRUE(
        eventually([&] { return mentions(small.err(), {"is kept for a run that goes first"}); }));
    ::kill(large.pid(), signal);
    EXPECT_EQ(small.wait().status, 0);
  }
  release("a");
  EXPECT_EQ(holder.wait().status, 0);
}

TEST_F(NodeQueue, WhatOthersWriteInTheLockFolderIsBoundedAndNeverFollowed) {
  const std::vector<Gpu> gpus = simulated_node(2).gpus;
  std::vector<Fd> kept;
  const auto post = [&](const std::string& name, const std::string& text) {
    const std::string file = write("locks/corral-run-" + name, text);
    struct flock lock{.l_type = F_WRLCK};
    ASSERT_EQ(::fcntl(kept.emplace_back(::open(file.c_str(), O_WRONLY)).get(), F_OFD_SETLK, &lock),
              0);
  };
  const auto claim = [&](const std::string& name, const std::string& user) {
    return to_json(Value::Map{{"pid", 1},
                              {"name", name},
                              {"user", user},
                              {"usable", Value::List{gpus[0].uuid, "GPU-elsewhere"}},
                              {"held", Value::List()},
                              {"wanted", 1'000'000},
                              {"group_size", -5},
                              {"pausing", "later"},
                              {"keeps", false},
                              {"since", 1e300},
                              {"served_at", 0.0},
                              {"first_since", 0.0}});
  };
  post("noise", "\xff\xfe not JSON");
  post("deep", std::string(60'000, '['));
  post("huge", claim(std::string(kMaxClaimBytes, 'x'), ""));
  post("rude", claim("\x1b[2J\n" + std::string(500, 'x'), "somebody else"));
  write("locks/corral-run-dead", claim("dead", ""));
  fs::create_symlink(path("locks/corral-run-rude"), path("locks/corral-run-link"));
  ASSERT_EQ(::mkfifo(path("locks/corral-run-pipe").c_str(), 0666), 0);

  const std::vector<RunClaim> claims = read_claims(path("locks"), gpus);
  ASSERT_THAT(claims, SizeIs(1));
  EXPECT_EQ(claims[0].name, " [2J " + std::string(59, 'x'));
  EXPECT_EQ(claims[0].user, ClaimFile("").identity().user);
  EXPECT_THAT(claims[0].usable, ElementsAre(gpus[0].uuid));
  EXPECT_EQ(claims[0].group_size, 1);
  EXPECT_LE(claims[0].wanted, 2 * kMaxGpus);
  EXPECT_FALSE(fs::exists(path("locks/corral-run-dead")));
  EXPECT_EQ(Process(exec({}, "true"), locks()).wait().status, 0);
}

TEST_F(NodeQueue, ExecPassesOnTheWordsTheOutputAndTheExitStatus) {
  std::vector<std::string> words =
      exec({"--gpus", "2"}, R"(echo "$CORRAL_GPUS ${RANK-none}" "$@"; exit 7)");
  words.insert(words.end(), {"sh", "[a,b]", "--", "--help", ""});
  const Outcome outcome = Process(words, locks()).wait();
  EXPECT_EQ(outcome.out, "0,1 none [a,b] -- --help \n");
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(Process(exec({}, "kill -USR1 $$"), locks()).wait().status, 128 + SIGUSR1);
  EXPECT_EQ(run_corral({"exec", "--simulate", "2", "--", "no-such-program"}).status, 127);
  EXPECT_EQ(Process(exec({"--gpus", "3"}, "true")).wait().status, 3);
  EXPECT_EQ(Process(exec({"--gpus", "0.5"}, "true")).wait().status, 2);
  EXPECT_THAT(run_corral({"exec", "--simulate", "2", "sh", "-c", "true"}).err,
              HasSubstr("after --"));
}

TEST_F(NodeQueue, ExecPassesSignalsOnAndLeavesNothingBehindHoweverItEnds) {
  for (const std::string_view victim : {"command", "corral", "corral-guard"}) {
    Process run(
        exec({}, "trap 'exit 5' TERM; setsid sleep 600 & echo ready >&2; " + until("never")),
        locks());
    ASSERT_TRUE(eventually([&] { return run.err() == "ready\n"; }));
    ::kill(victim == "corral-guard" ? run.family("corral-guard").at(0) : run.pid(),
           victim == "command" ? SIGTERM : SIGKILL);
    EXPECT_EQ(run.wait().status, victim == "command" ? 5 : 128 + SIGKILL) << victim;
    EXPECT_TRUE(eventually([&] { return run.family().empty(); })) << victim;
    EXPECT_EQ(holders(), "--") << victim;
  }
}

TEST_F(NodeQueue, ExecStartsARankForEachGpuAndEndsThemAllWhenOneFails) {
  const std::string script = "echo $RANK $LOCAL_RANK $WORLD_SIZE $MASTER_ADDR; touch " +
                             path("release-").string() +
                             "$RANK; [ $RANK = 0 ] && exec sleep 600; " + until("0") + "; exit 9";
  const Outcome outcome = Process(exec({"--gpus", "2", "--per-gpu"}, script), locks()).wait();
  EXPECT_THAT(split(trim(outcome.out), '\n'),
              testing::UnorderedElementsAre("0 0 2 127.0.0.1", "1 1 2 127.0.0.1"));
  EXPECT_EQ(outcome.status, 9);
}

TEST_F(NodeQueue, ARunInsideExecDoesNotWaitForTheLeaseThatItRunsUnder) {
  const std::string inner = built("corral").string() + " exec --simulate 2 --gpus 2 -- echo inside";
  EXPECT_EQ(Process(exec({"--gpus", "2"}, inner), locks()).wait().out, "inside\n");
}

TEST_F(NodeQueue, FourTrialsShareEachGpuAndTheViewsShowIt) {
  const std::vector<std::string> words = study("a", "trials: 9\nresources: {gpus: 0.25}");
  const Config plan = run_corral({"plan", path("a.yaml"), "--simulate", "2", "--json"}).json();
  EXPECT_EQ(column<std::vector<int>>(plan, "placements", "gpus"),
            (GpuLists{{0}, {1}, {0}, {1}, {0}, {1}, {0}, {1}}));
  EXPECT_THAT(column<double>(plan, "placements", "gpu_share"), Each(0.25));
  EXPECT_THAT(column<std::string>(plan, "placements", "env.OMP_NUM_THREADS"), Each("2"));

  Process run(words, locks());
  ASSERT_TRUE(has_running("a", 8));
  EXPECT_TRUE(eventually([&] {
    return column<std::vector<int>>(top(), "gpus", "holder.trials") ==
           GpuLists{{0, 2, 4, 6}, {1, 3, 5, 7}};
  }));
  release("a");
  const Outcome outcome = run.wait();
  EXPECT_THAT(outcome.err, HasSubstr("trial 2 started on 0.25 of simulated GPU 0"));
  const GpuTime time = read_result(path("a")).gpu_time;
  EXPECT_LE(time.in_steps, time.held);
  EXPECT_GT(time.held, time.available / 2);
}

TEST_F(NodeQueue, CpusAndMemoryLimitHowManySharesRun) {
  const auto at_once = [](const std::string& setting) {
    return run_corral({"plan", "--simulate", "2", "--gpus", "0.1", "--set", setting, "--json"})
        .json()
        .get<int>("concurrent");
  };
  EXPECT_EQ(at_once("resources.bind=true"), 20);
  EXPECT_EQ(at_once("resources.cpus=2"), 8);
  EXPECT_EQ(at_once("resources.memory=50GiB"), 5);
}

TEST_F(NodeQueue, PlainActorsShareAGpu) {
  const Cluster cluster({.simulate = 2});
  const SpawnOptions half{.gpus = 1, .gpu_share = 0.5};
  std::vector<Handle<Locator>> actors;
  std::vector<int> gpus;
  for (int i = 0; i < 4; ++i)
    gpus.push_back(actors.emplace_back(cluster.spawn<Locator>(half)).call<&Locator::gpu>().get());
  EXPECT_THAT(gpus, ElementsAre(0, 1, 0, 1));
  const Handle<Locator> fifth = cluster.spawn<Locator>(half);
  actors[1].stop();
  EXPECT_EQ(fifth.call<&Locator::gpu>().get(), 1);
  EXPECT_THAT(error_of([&] { cluster.spawn<Locator>({.gpu_share = 0.5}); }),
              HasSubstr("set gpus to 1"));
}

TEST_F(NodeQueue, SteeringMovesAStudyToOtherGpusAndIsStored) {
  use_gpus(4);
  Process run(study("a", "trials: 3", {"--devices", "0,1"}), locks());
  ASSERT_TRUE(eventually([&] { return holders() == "aa--"; }));
  EXPECT_EQ(steer({"--devices", "1-3"}).out, "devices: 0,1 -> 1,2,3\n");
  ASSERT_TRUE(eventually([&] { return holders() == "-aaa"; }));
  EXPECT_EQ(steer({"--trials", "5", "--set", "max_failures=2"}).out,
            "max_failures: 0 -> 2\ntrials: 3 -> 5\n");
  expect_no_lost_work("a");

  ::kill(run.pid(), SIGKILL);
  run.wait();
  EXPECT_THAT(steer({"--trials", "6"}).err, HasSubstr("not running"));
  release("a");
  const Config resumed =
      run_corral({"resume", path("a"), "--simulate", "4", "--json"}, locks()).json();
  EXPECT_THAT(column<std::vector<int>>(resumed, "trials", "gpus"),
              AllOf(SizeIs(5), Each(Not(ElementsAre(0)))));
}

TEST_F(NodeQueue, AnAddedConfigIsTriedNextAndABadChangeHarmsNothing) {
  Process run(
      study("a",
            "trials: 2\nspace: {x: {uniform: [0, 1]}, n: {int: [1, 9]}}\nresources: {gpus: 2}"),
      locks());
  ASSERT_TRUE(queue_is({"a"}));
  ASSERT_TRUE(eventually([&] { return read_result(path("a")).trials.size() == 2; }));
  for (const auto& [flags, status, message] :
       std::vector<std::tuple<std::vector<std::string>, int, std::string>>{
           {{"--trials", "1"}, 2, "give --trials 2 or more"},
           {{"--trials", "9", "--set", "metric=other"},
            2,
            "metric cannot change while the study runs"},
           {{"--set", "stop.iteration=3"}, 2, "did you mean 'iterations'"},
           {{"--add", "{y: 1}"}, 2, "the space has no parameter 'y'"},
           {{"--add", "0.5"}, 2, "expected a config"},
           {{"--devices", "7"}, 2, "is not a usable GPU"},
           {{"--devices", "1"}, 3, "needs 2 GPUs"},
           {{}, 2, "say what to change"}}) {
    const Outcome refused = steer(flags);
    EXPECT_EQ(refused.status, status) << message;
    EXPECT_THAT(refused.err, HasSubstr(message));
  }
  write("a/.steer/1.request", "not JSON");
  EXPECT_THAT(steer({"--add", "{x: 0.5, n: 3}", "--add", "x: 1"}).out, HasSubstr("trials: 2 -> 4"));
  release("a");
  EXPECT_EQ(run.wait().status, 0);
  const std::vector<Config> configs = each(read_result(path("a")), &TrialResult::config);
  ASSERT_THAT(configs, SizeIs(4));
  EXPECT_EQ(configs[2], (Config{{"x", 0.5}, {"n", 3}}));
  EXPECT_EQ(configs[3].get<Value>("x"), Value(1.0));
}

TEST_F(NodeQueue, AConfigThatIsAddedToAGridDisplacesNoneOfItsPoints) {
  Process run(study("a", "search: grid\nspace: {x: {choice: [1, 2, 3, 4, 5]}}"), locks());
  ASSERT_TRUE(has_running("a", 2));
  EXPECT_THAT(steer({"--add", "{x: 7}"}).out,
              AllOf(HasSubstr("trials: 5 -> 6"), HasSubstr("x lies outside the space")));
  release("a");
  run.wait();
  std::vector<int> tried;
  for (const TrialResult& trial : read_result(path("a")).trials)
    tried.push_back(trial.config.get<int>("x"));
  EXPECT_THAT(tried, testing::UnorderedElementsAre(1, 2, 3, 4, 5, 7));
}

using SharesOnTheStandIn = StandInTest;

TEST_F(SharesOnTheStandIn, AShareIsRefusedInExclusiveModeAndWhereNoContextFits) {
  const std::vector<std::string> plan{"plan", "--gpus", "0.25"};
  install("bus=16 mode=1\n");
  const Outcome exclusive = run_corral(plan, environment());
  EXPECT_EQ(exclusive.status, 3);
  EXPECT_THAT(exclusive.err, HasSubstr("in exclusive mode a GPU admits one process"));
  write("release-out", "");
  EXPECT_THAT(run_corral(run_of("counts_up", "trials: 2\npack: auto"), environment()).err,
              HasSubstr("pack: auto allowed 1 trial to a GPU, since in exclusive mode"));
  install("bus=16 gib=1\n");
  EXPECT_THAT(run_corral(plan, environment()).err, HasSubstr("which is 256 MiB of its 1 GiB"));
}

TEST_F(SharesOnTheStandIn, TopShowsMemoryUseAndOtherPrograms) {
  install("bus=16 gib=40 used_mib=30720 processes=2 busy_percent=97\nbus=17 gib=40\n");
  EXPECT_THAT(
      run_corral({"top"}, environment()).out,
      testing::ContainsRegex("0 +30 GiB of 40 GiB +97%.*busy, with 2 other programs\n1 .* free\n"));
  const Config top = run_corral({"top", "--json"}, environment()).json();
  EXPECT_THAT(column<Value>(top, "gpus", "holder"), Each(Value()));
  EXPECT_THAT(column<bool>(top, "gpus", "free"), ElementsAre(false, true));
  EXPECT_EQ(run_corral({"exec", "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"}, environment()).out,
            stand_in_uuid(17) + "\n");
}

}  // namespace

void register_node_queue_workers(Registry& registry) {
  registry.trainable("counts_up", counts_up).actor<Locator>();
}

}  // namespace corral::test
