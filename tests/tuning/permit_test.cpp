#include "tuning/plan/permit.h"

#include "support/fixtures.h"
#include "support/simulation.h"

namespace corral::test {
namespace {

using namespace detail;

Study study_to_permit(const PolicyChoice& policy) {
  return {.metric = "score",
          .resources = {.gpus = 1},
          .space = {{"x", Uniform{0, 1}}},
          .policy = policy,
          .stop = {.iterations = 40}};
}

/// The first iterations that are not covered, without the metric and with it.
std::pair<std::int64_t, std::int64_t> permit_after(const Study& study, std::int64_t iterations) {
  TrialRecord trial;
  trial.iterations = iterations;
  trial.last = Score{.step = static_cast<double>(iterations)};
  const Permit permit = permit_for(study, *make_policy(study), trial);
  return {permit.until, permit.scored_until};
}

TEST(Permits, EndAtTheNextRungCheckpointOrStop) {
  using Limits = std::pair<std::int64_t, std::int64_t>;
  EXPECT_EQ(permit_after(study_to_permit(Fifo()), 5), Limits(40, 40));
  Study study = study_to_permit(Asha{.first_rung = 2.5, .reduction = 3});
  EXPECT_EQ(permit_after(study, 3), Limits(40, 8));
  study.checkpoint.every = 5;
  EXPECT_EQ(permit_after(study, 3), Limits(5, 5));
  study.unit = "epoch";
  EXPECT_EQ(permit_after(study, 3), Limits(5, 0));
  study.stop.steps = 100;
  EXPECT_EQ(permit_after(study, 3), Limits(0, 0));
}

Study random_study_to_permit(Random& random) {
  const double interval = 1 + (random.unit() * 9);
  const std::array<PolicyChoice, 6> policies{Fifo(),
                                             Asha{.first_rung = interval, .reduction = 2},
                                             Asha{.first_rung = interval, .promote = true},
                                             Median{.interval = interval},
                                             Pbt{.interval = interval},
                                             Pbt{.interval = interval, .synchronous = true}};
  Study study = study_to_permit(policies.at(random.index(policies.size())));
  study.seed = random.next();
  study.trials = 6;
  const auto sometimes = [&] { return random.index(5) == 0; };
  if (sometimes()) study.checkpoint.every = 1 + random.index(9);
  if (sometimes()) study.stop.steps = 30 * (random.unit() + 0.1);
  if (sometimes()) study.stop.target = 0.02;
  if (sometimes()) study.stop.plateau = Plateau{.patience = 9};
  if (sometimes()) study.judge_by = JudgeBy::best;
  if (sometimes()) study.unit = "epoch";
  return study;
}

/// With one GPU, the order of events cannot differ.
TEST(Permits, ChangeNoDecision) {
  std::size_t not_awaited = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Study study = random_study_to_permit(random);
    const std::int64_t scored_every = 1 + static_cast<std::int64_t>(random.index(3));
    const Step step = [&](int trial, const Config& /*config*/, Model& model) {
      Metrics metrics{{"epoch", static_cast<double>(model.steps) * 0.7}};
      if (model.steps % scored_every == 0)
        metrics["score"] = Random(seed).branch(trial).branch(model.steps).unit();
      return metrics;
    };
    const auto history_with = [&](double went_on) {
      Simulation simulation(study, 1, {.went_on = went_on}, step);
      std::vector<std::tuple<CheckpointId, TrialState, double>> history;
      for (const TrialRecord& trial : simulation.run())
        history.emplace_back(trial.position(), trial.state, trial.cleared);
      for (const ReportRecord& report : simulation.reports)
        history.emplace_back(report.position, TrialState::running, report.attempt);
      not_awaited += simulation.reports_not_awaited;
      return history;
    };
    ASSERT_TRUE(history_with(1) == history_with(0));
  }
  EXPECT_GT(not_awaited, 5000);
}

}  // namespace
}  // namespace corral::test
