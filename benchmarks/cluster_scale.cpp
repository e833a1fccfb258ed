// What one driver pays for each event as a study spreads over more nodes. The Plan, the Allocator
// and the Store are the real ones; trials on nodes of 8 GPUs are played on a false clock.
// With --check, it exits with 1 if the driver falls short of 10,000 events a second.

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "runtime/files.h"
#include "runtime/overloaded.h"
#include "scheduler/placement/allocator.h"
#include "study/store/store.h"
#include "tuning/plan/plan.h"

namespace {

using namespace corral;
using namespace corral::detail;

constexpr int kTrials = 10'000;
constexpr double kIterationSeconds = 0.03;  // And up to as much again, at random.
constexpr double kWriteSeconds = 0.01;
constexpr double kLeastEventsPerSecond = 10'000;

Nodes nodes_of_eight(int count) {
  Nodes nodes(count, simulated_node(8));
  for (int i = 0; i < count; ++i) nodes[i].name = fmt::format("n{}", i + 1);
  return nodes;
}

template <class Work>
auto timed(Seconds& total, const Work& work) {
  const TimePoint start = Clock::now();
  auto result = work();
  total += Clock::now() - start;
  return result;
}

/// Does as the Runner does: all events that are at hand share a commit, and nothing is acted on
/// before that. The false clock also runs while the driver works, and iterations are so short that
/// the driver is never idle. So this shows the most that it can do.
class PlayedStudy {
 public:
  PlayedStudy(const Study& study, const Nodes& nodes)
      : plan_(study, {}, nodes), configs_(make_config_source(study)), allocator_(nodes) {
    store_.begin({study}, nodes, {});
  }

  void run() {
    handle(event::Tick{});
    for (commit(); !due_.empty(); commit()) {
      now_ = std::max(due_.begin()->first, now_ + worked() - counted_);
      counted_ = worked();
      while (!due_.empty() && due_.begin()->first <= now_) {
        ++events_;
        handle(due_.extract(due_.begin()).mapped());
      }
      handle(event::Tick{now_});
    }
    if (plan_.state() != StudyState::finished) throw Error("the study has not finished");
  }

  double events_per_second() const { return events_ / worked().count(); }

  void print(std::string_view name, int nodes) const {
    const auto each_us = [&](Seconds total) { return total.count() * 1e6 / events_; };
    fmt::print("{:<12} {:>5} {:>8} {:>8.0f} {:>8.0f} {:>8.1f} {:>8.1f} {:>8.1f} {:>9.0f}\n", name,
               nodes, most_at_once_, events_, commits_, each_us(planning_), each_us(placing_),
               each_us(storing_), events_per_second());
  }

 private:
  Seconds worked() const { return planning_ + placing_ + storing_; }

  void handle(const Event& event) {
    uncommitted_.push_back(timed(planning_, [&] { return plan_.on(event, now_); }));
    const TimePoint start = Clock::now();
    store_.add(uncommitted_.back(), plan_.trials());
    storing_ += Clock::now() - start;
  }

  void commit() {
    const TimePoint start = Clock::now();
    store_.commit();
    storing_ += Clock::now() - start;
    ++commits_;
    for (const Effects& effects : std::exchange(uncommitted_, {})) carry_out(effects);
    place();
  }

  void carry_out(const Effects& effects) {
    for (const CheckpointRecord& record : effects.checkpoints.to_write)
      expect(kWriteSeconds, event::Stored{record.checkpoint});
    for (const Action& action : effects.actions) carry_out(action);
    // The searcher has a thread of its own, so its time only delays its answer.
    Seconds searching{};
    const std::optional<Config> config = timed(searching, [&] {
      for (const Observation& observation : effects.to_tell) configs_.tell(observation);
      return effects.ask ? configs_.ask(*effects.ask) : std::nullopt;
    });
    if (effects.ask) expect(searching.count(), event::Suggested{config});
  }

  void expect(double seconds, const Event& event) { due_.emplace(now_ + Seconds(seconds), event); }

  void expect(double seconds, AttemptId id, const decltype(event::OfAttempt::what)& what) {
    expect(seconds, event::OfAttempt{id, what});
  }

  void expect_report(AttemptId id) {
    const auto x = plan_.trials()[id.trial].config.get<double>("x");
    expect(kIterationSeconds * (1 + random_.unit()), id,
           event::Reported{{{"loss", x + random_.unit()}}});
  }

  void carry_out(const Action& action) {
    const AttemptId id = action.attempt;
    std::visit(Overloaded{[&](action::Load load) { expect(0, event::Loaded{load.checkpoint}); },
                          [&](const action::Start& start) {
                            requested_ = id;
                            allocator_.submit(id.trial, start.resources);
                            may_place_ = true;
                          },
                          [&](action::Save) { expect(kWriteSeconds, id, event::Saved{}); },
                          [&](action::Leave) {
                            allocator_.release(std::move(leases_.extract(id.trial).mapped()));
                            may_place_ = true;
                            expect(0, id, event::Exited{});
                          },
                          [&](const auto& /*trains_on*/) { expect_report(id); }},
               action.what);
  }

  void place() {
    if (!std::exchange(may_place_, false)) return;
    for (Allocator::Decision& decision : timed(placing_, [&] { return allocator_.decide(); })) {
      auto* lease = std::get_if<Lease>(&decision.outcome);
      if (lease == nullptr) {
        expect(0, requested_, event::Waiting{"finds no room"});
        continue;
      }
      expect(0, requested_, event::Placed{lease->placement()});
      expect_report(requested_);
      leases_.emplace(requested_.trial, std::move(*lease));
      most_at_once_ = std::max(most_at_once_, leases_.size());
    }
  }

  PrivateFolder folder_;
  Store store_{folder_.path(), Store::Opening::create};
  Plan plan_;
  ConfigSource configs_;
  Allocator allocator_;
  Random random_{1};
  Seconds now_{};
  std::multimap<Seconds, Event> due_;
  std::vector<Effects> uncommitted_;
  AttemptId requested_;
  bool may_place_ = false;
  std::map<int, Lease> leases_;

  std::size_t most_at_once_ = 0;
  double events_ = 0;
  double commits_ = 0;
  Seconds counted_{};
  Seconds planning_{};
  Seconds placing_{};
  Seconds storing_{};
};

bool measure(std::string_view name, int nodes, const SearchChoice& search,
             const PolicyChoice& policy, int trials = kTrials, int iterations = 9) {
  PlayedStudy played({.trainable = "played",
                      .metric = "loss",
                      .trials = trials,
                      .space = {{"x", Uniform{0, 1}}, {"lr", LogUniform{1e-4, 1}}},
                      .search = search,
                      .policy = policy,
                      .stop = {.iterations = iterations}},
                     nodes_of_eight(nodes));
  played.run();
  played.print(name, nodes);
  std::fflush(stdout);
  return played.events_per_second() >= kLeastEventsPerSecond;
}

}  // namespace

int main(int argc, char** argv) {
  fmt::print(
      "Simulated nodes of 8 GPUs, one GPU for each trial; microseconds for each event\n"
      "study        nodes  at once   events  commits     plan    place    store  events/s\n");
  const std::array held{measure("random", 1, RandomSearch(), Fifo()),
                        measure("random", 64, RandomSearch(), Fifo()),
                        measure("ASHA", 64, RandomSearch(), Asha()),
                        measure("TPE, ASHA", 64, Tpe(), Asha()),
                        measure("PBT of 512", 64, RandomSearch(), Pbt{.interval = 2}, 512),
                        measure("random, long", 64, RandomSearch(), Fifo(), 1000, 200)};
  const bool checks = argc > 1 && std::string_view(argv[1]) == "--check";
  return checks && std::ranges::count(held, false) > 0 ? 1 : 0;
}
