// A user's unit tests of a Searcher and a Policy. This file must include only public headers.

#include <corral/corral.h>
#include <gtest/gtest.h>

namespace {

/// Goes halfway from the best x so far to 1, and leaves out trials that were too slow.
class Halving final : public corral::Searcher {
 public:
  std::optional<corral::Config> ask(int /*trial*/) override {
    return corral::Config{{"x", (best_x_ + 1) / 2}};
  }

  void tell(const corral::Observation& seen) override {
    if (seen.cost >= best_cost_ || seen.metrics.at("latency") > 20) return;
    best_cost_ = seen.cost;
    best_x_ = seen.config.get<double>("x");
  }

 private:
  double best_x_ = 0;
  double best_cost_ = HUGE_VAL;
};

/// Replaces a trial by the first that has saved at a lower cost.
class FollowTheLeader final : public corral::Policy {
 public:
  corral::Ruling judge(const corral::Report& report, const corral::Trials& trials) override {
    for (int other = 0; other < trials.size(); ++other) {
      if (trials.saved_cost(other).value_or(HUGE_VAL) < report.cost)
        return {.clone = corral::Clone{other, trials.config(other)}};
    }
    return {.save = true};
  }

  bool uses_checkpoints() const override { return true; }
};

TEST(OwnAlgorithms, ASearcherIsTestedWithoutAStudy) {
  Halving searcher;
  searcher.tell({.config = {{"x", 0.5}}, .cost = 2, .metrics = {{"latency", 10}}});
  searcher.tell({.config = {{"x", 0.9}}, .cost = 1, .metrics = {{"latency", 30}}});
  EXPECT_EQ(searcher.ask(2), (corral::Config{{"x", 0.75}}));
}

TEST(OwnAlgorithms, APolicyIsTestedWithoutAStudy) {
  const corral::Trials trials(
      {{.config = {{"lr", 0.1}}}, {.config = {{"lr", 0.2}}, .saved_cost = 1}});
  FollowTheLeader policy;
  EXPECT_TRUE(policy.judge({.trial = 0, .cost = 0.5}, trials).save);
  const corral::Clone clone =
      policy.judge({.trial = 0, .cost = 2}, trials).clone.value_or(corral::Clone());
  EXPECT_EQ(clone.source, 1);
  EXPECT_EQ(clone.config, (corral::Config{{"lr", 0.2}}));
  EXPECT_THROW(trials.config(2), corral::Error);
}

}  // namespace
