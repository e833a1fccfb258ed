#include "support/fixtures.h"

namespace corral::test {
namespace {

using Examples = ScratchTest;

TEST_F(Examples, TheCustomTrainableFindsItsSlope) {
  const Outcome run = run_corral({"run", source_file("examples/custom_trainable/study.yaml"),
                                  "--simulate", "8", "--json", "--set",
                                  "program=" + built("line_fit").string(), "--out", path("out")});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(column<double>(run.json(), "trials", "metrics.slope"),
              ::testing::Each(::testing::DoubleNear(3, 0.01)));
}

TEST_F(Examples, AskAndTellNeedsNoCluster) {
  EXPECT_EQ(Process({built("ask_and_tell")}).wait().out, "the least loss is near x = 3\n");
}

TEST_F(Examples, TheParameterServerConverges) {
  EXPECT_EQ(Process({built("parameter_server")}).wait().out, "weights: 1 2 3\n");
}

TEST_F(Examples, TheDryRunPlacesOneRequestAndRefusesTheOther) {
  EXPECT_THAT(Process({built("dry_run")}).wait().out,
              AllOf(HasSubstr("trial 1 gets GPUs 4 5 6 over NV12\n2 GPUs stay idle"),
                    HasSubstr("needs 9 GPUs")));
}

}  // namespace
}  // namespace corral::test
