#include <cmath>
#include <csignal>

#include "runtime/text.h"
#include "study/kinds/command/port.h"
#include "study/kinds/command/report_reader.h"
#include "study/kinds/command/words.h"
#include "support/fixtures.h"
#include "support/records.h"

namespace corral::test {
namespace {

using namespace detail;
using ::testing::IsSupersetOf;
using ::testing::StartsWith;

TEST(Placeholders, FillOnlyNamesInBraces) {
  const Placeholders values(
      {{{"lr", 0.001}, {"net.depth", 3}, {"name", "{lr} $HOME"}, {"on", true}}, 7, "/t"});
  EXPECT_THAT(
      fill_words({"--lr={lr}", "{net.depth}", "{net}", "{name}", "{on}", "{trial_dir}/{trial_id}"},
                 values),
      ElementsAre("--lr=0.001", "3", R"({"depth":3})", "{lr} $HOME", "true", "/t/7"));
  EXPECT_THAT(
      fill_words({"{{lr}}", "${lr}", R"({"a":{"b":{lr}}})", "{}", "x{2}", "{1..3}", "{ lr }"},
                 values),
      ElementsAre("{lr}", "${lr}", R"({"a":{"b":0.001}})", "{}", "x{2}", "{1..3}", "{ lr }"));
}

TEST(ReportLines, AreReadAsPythonAndTheShellPrintThem) {
  const ReportReader reader("loss", "");
  const auto read = [&](std::string_view line) {
    return reader.read(line).value_or(Metrics{{"no report", 0}});
  };
  EXPECT_EQ(read(R"(corral: {"loss": 0.31, "val": {"top1": 1e-3}, "note": "ok"})"),
            (Metrics{{"loss", 0.31}, {"val.top1", 0.001}}));
  EXPECT_EQ(read(R"(  corral:{'loss': .5, "best": True})"), (Metrics{{"best", 1}, {"loss", 0.5}}));
  EXPECT_EQ(read(R"(corral: {"loss": -Infinity})").at("loss"), -HUGE_VAL);
  EXPECT_TRUE(std::isnan(read(R"(corral: {"loss": NaN})").at("loss")));
  EXPECT_TRUE(std::isnan(read(R"(corral: {"loss": nan})").at("loss")));
  EXPECT_EQ(
      read(
          R"( 50%|#| INFO:root:corral: {'loss': np.float64(0.5), 'x': tensor(2., device='cuda:0'), 'shape': (1, 2)})"),
      (Metrics{{"loss", 0.5}, {"x", 2}}));
  EXPECT_EQ(reader.read(R"(+ echo corral: {"loss": 1})"), std::nullopt);
  EXPECT_THAT(error_of([&] { read(R"(corral: {"loss": )"); }), HasSubstr("print one JSON object"));
  EXPECT_THAT(error_of([&] {
                read("corral: {a:" + std::string(100'000, '[') + std::string(100'000, ']') + "}");
              }),
              HasSubstr("cannot read the report"));
}

TEST(ReportLines, APatternCapturesTheMetricAndNamedOthers) {
  const ReportReader reader("loss", R"(epoch (?P<epoch>\d+).* loss (\S+))");
  EXPECT_EQ(reader.read("INFO epoch 3: loss 0.25, took 2 s"),
            (Metrics{{"epoch", 3}, {"loss", 0.25}}));
  EXPECT_EQ(reader.read("epoch 1 loss \x1b[32mtensor(0.5)\x1b[0m"),
            (Metrics{{"epoch", 1}, {"loss", 0.5}}));
  EXPECT_EQ(reader.read("loading"), std::nullopt);
  EXPECT_THAT(error_of([&] { reader.read("epoch 3 loss high"); }),
              HasSubstr("'high', which is not a number"));
}

TEST(ReportLines, NoNumberIsPickedOutOfOtherText) {
  const ReportReader reader("loss", R"(loss (\S+))");
  EXPECT_EQ(
      reader.read(R"(corral: {'loss': '0.5', 'a': 'v(2)', 'b': '5%', 'c': torch.Size([3]), )"
                  R"('d': tensor([1., 2.]), 'e': tensor([3.], device='cuda:0'), 'f': array(4)})"),
      (Metrics{{"e", 3}, {"f", 4}, {"loss", 0.5}}));
  for (const char* line :
       {"loss 0.31(0.52)", "loss 1,234.5", "loss tensor([0.5, 0.6])", "loss 3/4"})
    EXPECT_THAT(error_of([&] { reader.read(line); }), HasSubstr("is not a number")) << line;
}

TEST(ReportLines, PrefixesQuotesAndBytesThatAreNotUtf8LoseNoReport) {
  const ReportReader reader("loss", R"(epoch .* loss (\S+))");
  for (const char* line :
       {R"(INFO:corral:corral: {"loss": 1})", R"(+0:00:05 corral: {"loss": 1} [train.py:7])",
        R"({"level": "info", "msg": "corral: {\"loss\": 1}"})",
        "corral: {'file': 'caf\351', 'loss': 1}", "epoch 1 caf\351.jpg loss 1", "epoch 1 loss '1',",
        "epoch 1 loss 1\b\b\b", "epoch 1 loss tensor(1., device='cuda:0')"})
    EXPECT_EQ(reader.read(line), (Metrics{{"loss", 1}})) << line;
}

TEST(ReportLines, AnOverlongLineIsSkippedWhole) {
  std::vector<std::string> lines;
  const LineSplitter::Take take = [&](std::string_view line) { lines.emplace_back(line); };
  LineSplitter splitter;
  splitter.feed("one\r\ntw", take);
  splitter.feed("o\r" + std::string(kLongestLineBytes, 'x'), take);
  splitter.feed("corral: {}\nthree", take);
  splitter.finish(take);
  EXPECT_THAT(lines, ElementsAre("one", "two", "three"));
}

TEST(PortClaim, NeverGivesAPortThatIsClaimed) {
  // Without claims, 500 draws from the range would almost surely repeat a port.
  const std::vector<PortClaim> claims(500);
  std::set<int> ports;
  for (const PortClaim& claim : claims) ports.insert(claim.port());
  EXPECT_EQ(ports.size(), claims.size());
}

class CommandTrials : public ScratchTest {
 protected:
  /// A study whose command is `script`, with these arguments.
  std::string study_of(const std::string& script, const std::string& rest,
                       const std::string& arguments = "") const {
    std::filesystem::permissions(write("train.sh", "#!/bin/bash\n" + script + "\n"),
                                 std::filesystem::perms::owner_all);
    return write("s.yaml",
                 "command: [./train.sh, " + arguments + "]\nmetric: score\nmode: min\n" + rest);
  }

  Outcome run(const std::string& file, const Environment& extra = {}) const {
    std::filesystem::remove_all(path("out"));
    return run_corral({"run", file, "--simulate", "4", "--out", path("out")}, extra);
  }

  StudyResult result() const { return read_result(path("out")); }
  std::string error() const { return result().trials.at(0).error.value_or(""); }

  std::string log(int trial, int rank) const {
    return try_read_file(path("out/trials/" + std::to_string(trial) + "/rank-" +
                              std::to_string(rank) + ".log"))
        .value_or("");
  }

  /// The rank's environment, for a script that runs `env`.
  Environment variables(int rank) const {
    Environment found;
    const std::string text = log(0, rank);
    for (const std::string_view line : split(text, '\n'))
      found.emplace(line.substr(0, line.find('=')), line.substr(line.find('=') + 1));
    return found;
  }

  std::string refusal(const std::string& study) const {
    const Outcome outcome = run(write("bad.yaml", "metric: score\nmode: min\n" + study));
    EXPECT_EQ(outcome.status, 2) << study;
    EXPECT_FALSE(std::filesystem::exists(path("out")));
    return outcome.err;
  }
};

constexpr const char* kReport = R"(echo 'corral: {"score": 1}')";

TEST_F(CommandTrials, EachRankGetsTorchrunsEnvironmentAndItsOwnLog) {
  const Outcome outcome = run(study_of(std::string("env; ") + kReport,
                                       "resources: {gpus: 2}\nspace: {x: 3}\nenv: {TAG: 'x{x}'}"),
                              {{"TORCHELASTIC_USE_AGENT_STORE", "True"}});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(variables(1),
              IsSupersetOf(Environment{{"RANK", "1"},
                                       {"LOCAL_RANK", "1"},
                                       {"WORLD_SIZE", "2"},
                                       {"LOCAL_WORLD_SIZE", "2"},
                                       {"GROUP_RANK", "0"},
                                       {"MASTER_ADDR", "127.0.0.1"},
                                       {"MASTER_PORT", variables(0).at("MASTER_PORT")},
                                       {"TORCHELASTIC_USE_AGENT_STORE", "False"},
                                       {"TORCHELASTIC_RESTART_COUNT", "0"},
                                       {"CORRAL_CONFIG", R"({"x":3})"},
                                       {"CORRAL_TRIAL_ID", "0"},
                                       {"CORRAL_ATTEMPT", "1"},
                                       {"CORRAL_DEVICE", "cpu"},
                                       {"CORRAL_GPUS", "0,1"},
                                       {"CORRAL_TRIAL_DIR", path("out/trials/0")},
                                       {"TAG", "x3"},
                                       {"PWD", path("train.sh").parent_path()}}));
  EXPECT_EQ(result().trials.at(0).iterations, 1) << "only rank 0's lines count";
}

TEST_F(CommandTrials, ACommandThatLaunchesItsOwnRanksSeesAllItsGpusAndNoRankVariables) {
  run(study_of("env", "resources: {gpus: 4, ranks: 1}"), {{"RANK", "5"}});
  EXPECT_EQ(split(variables(0).at("CUDA_VISIBLE_DEVICES"), ',').size(), 4);
  for (const char* name :
       {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_PORT", "TORCHELASTIC_RUN_ID"})
    EXPECT_FALSE(variables(0).contains(name)) << name;
  run(study_of("env", "resources: {gpus: 1}"));
  EXPECT_EQ(variables(0).at("WORLD_SIZE"), "1");
}

TEST_F(CommandTrials, AValueStaysOneArgumentAndMeetsNoShell) {
  run(study_of(R"(printf '<%s>' "$@")", R"(space: {x: "a b; touch $(pwd)/pwned 'c' *"})",
               R"("{x}", "", 1e-3)"));
  EXPECT_EQ(log(0, 0), "<a b; touch $(pwd)/pwned 'c' *><><1e-3>");
}

TEST_F(CommandTrials, AnUnchangedTorchrunScriptRuns) {
  const std::filesystem::path python = python_with_torch();
  if (python.empty()) GTEST_SKIP() << "this build has no Python with PyTorch";
  const Outcome outcome =
      run_corral({"run", source_file("examples/command/study.yaml"), "--simulate", "4", "--set",
                  "trials=2", "--out", path("out")},
                 {{"PATH", python.parent_path().string() + ":" + get_env("PATH").value_or("")}});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(each(result(), &TrialResult::iterations), ElementsAre(5, 5));
  EXPECT_EQ(result().trials.at(0).metrics.at("ranks"), 2);
  EXPECT_LT(result().best.value_or(BestTrial{.value = 9}).value, 1);
}

TEST_F(CommandTrials, TwoStudiesAtOnceNeverShareAPort) {
  write("meet.py", R"(
import os, socket, time
address, me = ("127.0.0.1", int(os.environ["MASTER_PORT"])), os.environ["CORRAL_TRIAL_DIR"].encode()
if os.environ["RANK"] == "0":
    server = socket.socket()
    server.bind(address)
    server.listen()
    assert server.accept()[0].recv(4096) == me
    print('corral: {"score": 1}')
else:
    while (client := socket.socket()).connect_ex(address):
        time.sleep(0.005)
    client.sendall(me)
)");
  const std::string file = write("s.yaml",
                                 "command: [python3, -S, meet.py]\nmetric: score\nmode: "
                                 "min\ntrials: 24\nresources: {gpus: 2}");
  Process first(corral_command({"run", file, "--simulate", "8", "--out", path("first")}));
  Process second(corral_command({"run", file, "--simulate", "8", "--out", path("second")}));
  EXPECT_EQ(first.wait().status, 0) << first.err();
  EXPECT_EQ(second.wait().status, 0) << second.err();
}

TEST_F(CommandTrials, OneRanksDeathEndsTheOthersAndIsTheCauseGiven) {
  EXPECT_EQ(run(study_of(R"(trap '' TERM
if ((RANK == 1)); then seq 100; echo 'no such dataset' >&2; exit 3; fi
setsid sleep 1000 & sleep 1000)",
                         "resources: {gpus: 2}\ntimeout: {grace: 1h}"))
                .status,
            1);
  EXPECT_THAT(error(), AllOf(StartsWith("rank 1: the command exited with status 3"),
                             HasSubstr("| 100\n  | no such dataset"), Not(HasSubstr("| 50\n"))));
}

TEST_F(CommandTrials, ARankThatOnlyLostItsPeerIsNotTheCause) {
  run(study_of(
      R"(if ((RANK == 0)); then echo 'Connection closed by peer'; echo $$ >pid.draft; mv pid.draft pid; exit 1; fi
until [[ -f pid && ! -d /proc/$(<pid) ]]; do :; done; kill -SEGV $$)",
      "resources: {gpus: 2}"));
  EXPECT_THAT(error(), StartsWith("rank 1: the command was killed by signal 11 (SIGSEGV)"));
}

TEST_F(CommandTrials, ARetryKeepsTheFolderAndSupersedesTheReports) {
  const Outcome outcome = run(study_of(R"(echo x >>"$CORRAL_TRIAL_DIR/tries"
echo "corral: {\"score\": $(wc -l <"$CORRAL_TRIAL_DIR/tries")}"; ((CORRAL_ATTEMPT == 3)))",
                                       "max_failures: 2"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(result().trials.at(0).metrics.at("score"), 3);
  EXPECT_EQ(result().trials.at(0).iterations, 1);
  EXPECT_EQ(std::ranges::count(reports_of(path("out")), true, &StoredReport::superseded), 2);
}

TEST_F(CommandTrials, AStopRuleKillsACommandThatKeepsReportingButWaitsForOneThatIsSaving) {
  run(study_of(std::string("trap '' TERM; while true; do ") + kReport + "; done",
               "stop: {iterations: 3}\ntimeout: {grace: 0.2}"));
  EXPECT_THAT(each(result(), &TrialResult::state), ElementsAre(TrialState::completed));
  EXPECT_EQ(reports_of(path("out")).size(), 3);
  run(study_of(std::string(kReport) + "; sleep 0.2; echo saved",
               "stop: {iterations: 1}\ntimeout: {grace: 1h}"));
  EXPECT_THAT(log(0, 0), HasSubstr("saved"));
  run(study_of(std::string(kReport) + "; exit 3", "stop: {iterations: 1}\ntimeout: {grace: 1h}"));
  EXPECT_THAT(error(), HasSubstr("exited with status 3")) << "its save has failed";
}

TEST_F(CommandTrials, OnlyTheEndOfTheOutputClassifiesAFailure) {
  run(study_of(std::string("echo 'CUDA out of memory; halving the batch'; ") + kReport + "; exit 1",
               ""));
  EXPECT_FALSE(result().trials.at(0).out_of_memory);
  EXPECT_EQ(run(study_of("echo 'OSError: No space left on device'; exit 1", "")).status, 1);
  EXPECT_EQ(result().trials.at(0).state, TrialState::failed)
      << "the study's own disk has room, so it goes on";
  run(study_of("echo \"error: unknown option $1\"; exit 2",
               "trials: 30\nspace: {act: {choice: [relu, gelu, tanh]}, x: {uniform: [0, 1]}}",
               "'{act}'"));
  EXPECT_EQ(result().state, StudyState::gave_up);
}

TEST_F(CommandTrials, ARetryAfterRunningOutOfMemoryTakesTheNarrowedSpace) {
  run(study_of(
      std::string(
          "(($1 < 1000)) || { echo 'torch.OutOfMemoryError: CUDA out of memory'; exit 1; }; ") +
          kReport,
      "space: {batch: {choice: [4096, 8192]}}", "'{batch}'"));
  EXPECT_TRUE(result().trials.at(0).out_of_memory);
  EXPECT_EQ(run_corral({"resume", path("out"), "--retry-failed", "--set",
                        "space.batch={choice: [64, 128]}"})
                .status,
            0);
}

TEST_F(CommandTrials, AnInterruptSendsSigtermAndResumeRunsItAgain) {
  // The outer shell dies at once, and the inner one must still get its time to save.
  write("inner.sh", std::string("trap 'sleep 0.5; echo saving; exit 0' TERM; ") + kReport +
                        "; ((CORRAL_ATTEMPT > 1)) || while true; do sleep 0.1; done");
  const std::string file = study_of("bash inner.sh; exit", "timeout: {grace: 1h}");
  Process driver(corral_command({"run", file, "--simulate", "1", "--out", path("out")}));
  ASSERT_TRUE(eventually([&] { return !log(0, 0).empty(); }));
  ::kill(driver.pid(), SIGTERM);
  EXPECT_EQ(driver.wait().status, 130);
  EXPECT_THAT(log(0, 0), HasSubstr("saving"));
  EXPECT_EQ(result().trials.at(0).state, TrialState::paused);
  EXPECT_EQ(run_corral({"resume", path("out")}).status, 0);
  EXPECT_EQ(result().trials.at(0).attempts, 2);
}

TEST_F(CommandTrials, AGarbledReportWarnsAndFailsOnlyATrialThatHasNoOther) {
  const Outcome outcome = run(study_of(std::string("echo 'corral: {\"sco'; ") + kReport, ""));
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("warning: trial 0: cannot read the report"));
  run(study_of("echo 'corral: {score = 1}'", ""));
  EXPECT_THAT(error(), HasSubstr("print one JSON object"));
}

TEST_F(CommandTrials, MuchOutputGrowsNeitherTheDriverNorTheHost) {
  // One line of 256 MiB. The host's parent is the keeper, whose grandparent is the driver.
  const Outcome outcome =
      run(study_of(R"sh(field() { awk "/^$1:/ { print \$2 }" "/proc/$2/status"; }
driver=$PPID; for _ in 1 2 3; do driver=$(field PPid "$driver"); done
peaks() { echo $(($(field VmHWM $PPID) + $(field VmHWM "$driver"))); }
before=$(peaks); head -c 256M /dev/zero; echo; echo "corral: {\"score\": $(($(peaks) - before))}")sh",
                   ""));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_LT(result().trials.at(0).metrics.at("score"), 32 << 10) << "KiB";
  EXPECT_GT(std::filesystem::file_size(path("out/trials/0/rank-0.log")), 256U << 20U);
}

TEST_F(CommandTrials, MistakesAreRefusedBeforeAnythingRuns) {
  study_of("", "");
  EXPECT_THAT(refusal("command: [./train.sh]\npolicy: pbt"),
              AllOf(HasSubstr("bad.yaml:4"), HasSubstr("cannot checkpoint a command")));
  EXPECT_THAT(refusal("command: [./train.sh, '{rl}']\nspace: {rls: 1}"),
              HasSubstr("{rl} names no parameter; did you mean 'rls'?"));
  EXPECT_THAT(refusal("command: [./train.sh, {lr}]"),
              HasSubstr(R"(quote the placeholder, as in "{lr}")"));
  EXPECT_THAT(refusal("command: python3 train.py"), HasSubstr(R"(["python3", "train.py"])"));
  EXPECT_THAT(refusal("command: [train.sh]"), HasSubstr("write ./train.sh"));
  EXPECT_THAT(refusal("command: [./s.yaml]"), HasSubstr("chmod +x"));
  EXPECT_THAT(refusal("command: [./train.sh]\nmetric_pattern: 'loss'"),
              HasSubstr("no group captures the metric"));
  EXPECT_THAT(refusal("command: [./train.sh]\nenv: {CUDA_VISIBLE_DEVICES: 0}"),
              HasSubstr("--devices"));
  EXPECT_THAT(refusal("command: [./train.sh]\nenv: {MASTER_PORT: 1}"),
              HasSubstr("corral sets this"));
  std::filesystem::permissions(write("dos.sh", "#!/bin/sh\r\n"), std::filesystem::perms::owner_all);
  EXPECT_THAT(refusal("command: [./dos.sh]"), HasSubstr("Windows line ends"));
}

}  // namespace
}  // namespace corral::test
