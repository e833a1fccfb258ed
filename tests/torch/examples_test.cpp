#include "scenarios.h"

namespace corral::test {
namespace {

using detail::get_env;

using TorchExamples = TorchTest;

TEST_F(TorchExamples, TheDemoLearnsTheRealDataOnASimulatedNode) {
  EXPECT_GT(run_example("fashion/study.yaml", "fashion",
                        {"--simulate", "4", "--set", "trials=2", "--set", "space.lr=0.03", "--set",
                         "stop.iterations=2"})
                .get<double>("best.value"),
            0.7);
}

TEST_F(TorchExamples, HogwildConvergesAndKeepsACheckpoint) {
  const Config result = run_example("hogwild/study.yaml", "hogwild", {"--set", "trials=1"});
  EXPECT_GT(result.get<double>("best.value"), 0.8);
  EXPECT_THAT(names_in(result.get<std::string>("best.checkpoint")),
              ::testing::Contains("model.safetensors"));
}

TEST_F(TorchExamples, TpeAndAshaTakeASecondRound) {
  run_example("fashion/tpe_asha.yaml", "fashion",
              {"--simulate", "2", "--set", "trials=4", "--set", "search.tpe.startup=3", "--set",
               "space.steps=20", "--set", "stop.iterations=2"});
  const Outcome second = run_corral({"resume", path("out"), "--trials", "6", "--json"});
  ASSERT_EQ(second.status, 0) << second.err;
  EXPECT_THAT(column<std::string>(second.json(), "trials", "state"),
              AllOf(::testing::SizeIs(6), ::testing::Contains("completed"),
                    ::testing::Contains("stopped")));
}

TEST_F(TorchExamples, ResNetTakesFashionMnistToo) {
  const Config result =
      run_example("resnet/study.yaml", "resnet",
                  {"--simulate", "2", "--set", "trials=1", "--set", "space.images=16", "--set",
                   "space.batch_size=8", "--set", "stop.iterations=1"});
  EXPECT_NEAR(result.get<double>("best.value"), std::log(10), 0.5);
}

TEST_F(TorchExamples, TheDownloadScriptRefusesAnArchiveWithTheWrongChecksum) {
  if (std::filesystem::exists(source_file("examples/resnet/cifar-10-batches-bin")))
    GTEST_SKIP() << "the data has been fetched already";
  const Outcome outcome =
      Process({source_file("scripts/fetch-cifar10"), write("other", "x")}).wait();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("its SHA-256 is 2d711642"));
}

using TrackedTensors = TorchTest;

TEST_F(TrackedTensors, AreRestoredAndStayInTheirOptimizer) {
  expect_tracked_tensors_return({.simulate = 2});
}

using WarmRanks = TorchTest;

TEST_F(WarmRanks, GiveTheSameResultAsColdOnes) {
  expect_same_warm_or_cold({.gpus = 2}, {.simulate = 2});
}

}  // namespace

/// CORRAL_EXAMPLES and CORRAL_FASHION_DATA serve a machine that has only what scripts/gpu-check
/// packed.
Config TorchTest::run_example(const std::string& file, const std::string& program,
                              std::vector<std::string> options) const {
  const std::filesystem::path examples =
      get_env("CORRAL_EXAMPLES").value_or(source_file("examples"));
  const std::string data =
      get_env("CORRAL_FASHION_DATA").value_or("/usr/share/datasets/fashion-mnist");
  options.insert(options.begin(),
                 {"run", examples / file, "--out", path("out"), "--json", "--set",
                  "program=" + built(program).string(), "--set", "space.data=" + data});
  Environment visibility = detail::current_environment();
  std::erase_if(visibility, [](const auto& entry) { return !entry.first.starts_with("CUDA_"); });
  const Outcome outcome = run_corral(options, visibility);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.json();
}

}  // namespace corral::test
