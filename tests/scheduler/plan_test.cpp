#include "corral/scheduler/plan.h"

#include "corral/scheduler/placement/allocator.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

/// A Plan and an Allocator with no processes. Attempts move in a random order, and some die.
class Simulation {
 public:
  Simulation(const PlanSpec& spec, int gpus, double death_rate)
      : allocator_(simulated_node(gpus)),
        plan_(spec, allocator_.node()),
        random_(spec.seed),
        death_rate_(death_rate) {}

  const std::vector<TrialRecord>& run() {
    apply(plan_.begin());
    for (int events = 0; !plan_.finished(); ++events) {
      if (events > 100'000) throw Error("the study does not end");
      place();
      if (due_.empty()) throw Error("the study is stuck");
      const auto next = due_.begin() + static_cast<std::ptrdiff_t>(random_.index(due_.size()));
      auto [id, event] = *next;
      due_.erase(next);
      if (random_.unit() < death_rate_) event = event::Exited{Failure{"killed"}};
      if (std::holds_alternative<event::Exited>(event))
        allocator_.release(std::move(leases_.extract(id.trial).mapped()));
      apply(plan_.on(id, event));
    }
    EXPECT_EQ(allocator_.idle_gpus().size(), allocator_.node().gpus.size());
    return plan_.trials();
  }

  std::size_t most_at_once() const { return most_at_once_; }
  const std::vector<int>& reporters() const { return reporters_; }

 private:
  void place() {
    for (auto decisions = allocator_.decide(); !decisions.empty();
         decisions = allocator_.decide()) {
      const AttemptId id = requested_;
      auto* lease = std::get_if<Lease>(&decisions[0].outcome);
      if (lease == nullptr) {
        apply(plan_.on(id, event::Waiting{"busy"}));
        continue;
      }
      EXPECT_TRUE(leases_.emplace(id.trial, std::move(*lease)).second) << "a trial runs twice";
      most_at_once_ = std::max(most_at_once_, leases_.size());
      step(id);
      apply(plan_.on(id, event::Placed{}));
    }
  }

  void step(AttemptId id) { due_.emplace_back(id, event::Reported{{{"score", random_.unit()}}}); }

  void apply(const Decisions& decisions) {
    if (decisions.report) reporters_.push_back(decisions.report->attempt.trial);
    for (const Action& action : decisions.actions) {
      if (const auto* start = std::get_if<action::Start>(&action.what)) {
        requested_ = action.attempt;
        allocator_.submit(action.attempt.trial, start->resources);
      } else if (std::holds_alternative<action::Save>(action.what)) {
        due_.emplace_back(action.attempt, event::Saved{});
      } else if (std::holds_alternative<action::Leave>(action.what)) {
        due_.emplace_back(action.attempt, event::Exited{});
      } else if (!std::holds_alternative<action::Inherit>(action.what)) {
        step(action.attempt);
      }
    }
  }

  Allocator allocator_;
  Plan plan_;
  Random random_;
  double death_rate_;
  AttemptId requested_;
  std::map<int, Lease> leases_;
  std::vector<std::pair<AttemptId, Event>> due_;
  std::size_t most_at_once_ = 0;
  std::vector<int> reporters_;
};

PlanSpec spec_of(int trials, int gpus) {
  return {.objective = {"score"},
          .trials = trials,
          .resources = {.gpus = gpus},
          .space = {{"x", Uniform{0, 1}}},
          .stop = {.iterations = 4}};
}

TEST(Plan, RunsAsManyAsFitUnlessLimited) {
  PlanSpec spec = spec_of(10, 2);
  Simulation unlimited(spec, 8, 0);
  unlimited.run();
  EXPECT_EQ(unlimited.most_at_once(), 4);
  spec.max_concurrent = 3;
  Simulation limited(spec, 8, 0);
  limited.run();
  EXPECT_EQ(limited.most_at_once(), 3);
}

TEST(Plan, APopulationLargerThanTheNodeTakesTurns) {
  PlanSpec spec = spec_of(3, 1);
  spec.policy = Pbt{.replaced_fraction = 0};
  Simulation simulation(spec, 1, 0);
  simulation.run();
  EXPECT_THAT(simulation.reporters(), ElementsAre(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2));
}

TEST(Plan, IgnoresAnAttemptThatIsOver) {
  PlanSpec spec = spec_of(1, 1);
  spec.max_failures = 1;
  Plan plan(spec, simulated_node(1));
  plan.begin();
  plan.on({0, 1}, event::Placed{});
  plan.on({0, 1}, event::Exited{Failure{"killed"}});
  EXPECT_THAT(plan.on({0, 1}, event::Reported{}).actions, IsEmpty());
  EXPECT_EQ(plan.trials()[0].iterations, 0);
}

TEST(Plan, EveryTrialEndsWhateverDiesAndWhenever) {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    PlanSpec spec = spec_of(1 + static_cast<int>(random.index(12)), 1);
    spec.seed = seed;
    spec.space["gpus"] = Choice{{1, 2, 4}};
    spec.gpus_parameter = "gpus";
    spec.max_failures = static_cast<int>(random.index(3));
    spec.checkpoint.every = static_cast<int>(random.index(3));
    if (seed % 2 == 0) spec.policy = Pbt();
    Simulation simulation(spec, 4 + static_cast<int>(random.index(5)), 0.05);
    const std::vector<TrialRecord>& trials = simulation.run();
    ASSERT_EQ(trials.size(), spec.trials);
    for (const TrialRecord& trial : trials) {
      ASSERT_TRUE(trial.finished());
      if (trial.state == TrialState::completed) {
        ASSERT_EQ(trial.iterations, 4);
      } else {
        ASSERT_EQ(trial.failures, spec.max_failures + 1);
      }
    }
  }
}

}  // namespace
}  // namespace corral::test
