#include <algorithm>
#include <cctype>
#include <ctime>

#include <fmt/core.h>

#include "corral/actors/cluster_state.h"
#include "corral/actors/service.h"
#include "corral/runtime/overloaded.h"
#include "corral/study/interrupt.h"
#include "corral/study/live_attempt.h"
#include "corral/study/store/checkpoint_writer.h"
#include "corral/study/store/layout.h"
#include "corral/study/store/store.h"
#include "corral/study/validation.h"
#include "corral/study/view/progress.h"

namespace corral {
namespace {

using namespace detail;

constexpr Seconds kTick{0.05};

/// A study's name is the user's text, so only its plain characters reach the path.
std::filesystem::path default_folder(std::string name) {
  constexpr std::size_t kLongestName = 64;
  name.resize(std::min(name.size(), kLongestName));
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  const std::string stem =
      fmt::format("corral-runs/{}-{}{:02}{:02}-{:02}{:02}{:02}", name, local.tm_year + 1900,
                  local.tm_mon + 1, local.tm_mday, local.tm_hour, local.tm_min, local.tm_sec);
  std::string folder = stem;
  for (int copy = 2; std::filesystem::exists(folder); ++copy)
    folder = fmt::format("{}-{}", stem, copy);
  return folder;
}

/// Carries a Plan out on a Cluster. It decides nothing.
class Runner {
 public:
  Runner(const Study& study, const PlanSpec& spec, const Cluster& cluster,
         const std::filesystem::path& folder, bool quiet)
      : study_(study),
        cluster_(cluster),
        folder_(std::filesystem::absolute(folder)),
        plan_(spec, node()),
        store_(folder, study, node().simulated),
        writer_(folder_, study.checkpoint.keep),
        progress_(study, spec, node(), folder, quiet),
        service_(cluster, desk_) {}

  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  ~Runner() {
    for (const auto& entry : live_) entry.second.kill();
  }

  void run() {
    const Interrupt interrupt;
    apply(plan_.begin());
    while (!plan_.finished() && !Interrupt::requested()) {
      service_.poll(refused_.empty() ? kTick : Seconds());
      for (const auto& [id, failure] : std::exchange(refused_, {}))
        tell_plan(id, event::Exited{failure});
      poll_attempts();
      for (auto& [submission, reply] : desk_.take())
        accept(std::move(submission), std::move(reply));
      writer_.check();
      progress_.tick(plan_.trials());
    }
    if (!plan_.finished()) {
      for (const auto& entry : live_) entry.second.kill();
      apply(plan_.interrupt());
      store_.mark_interrupted();
    }
    writer_.finish();
  }

 private:
  const Topology& node() const { return ClusterState::of(cluster_).topology; }

  void poll_attempts() {
    while (auto news = next_news([](const LiveAttempt&) { return true; })) {
      // Whoever had these GPUs has ended by now, and the records must say so first.
      if (std::holds_alternative<event::Placed>(news->second)) {
        const auto ended_other = [&](const LiveAttempt& other) {
          return other.id() != news->first && other.has_ended();
        };
        while (const auto earlier = next_news(ended_other))
          deliver(earlier->first, earlier->second);
      }
      deliver(news->first, news->second);
    }
  }

  std::optional<std::pair<AttemptId, Event>> next_news(const auto& wanted) {
    for (auto& [trial, attempt] : live_) {
      if (auto event = wanted(attempt) ? attempt.poll() : std::nullopt)
        return std::pair(attempt.id(), std::move(*event));
    }
    return std::nullopt;
  }

  void deliver(AttemptId id, const Event& event) {
    if (std::holds_alternative<event::Placed>(event))
      progress_.placed(plan_.trials()[id.trial], live_.at(id.trial).placement());
    if (std::holds_alternative<event::Exited>(event)) live_.erase(id.trial);
    tell_plan(id, event);
  }

  void accept(Submission submission, Reply<Verdict> reply) {
    const AttemptId id{submission.trial, submission.attempt};
    const auto found = live_.find(id.trial);
    if (found == live_.end() || found->second.id() != id) return;
    const std::optional<Event> event =
        found->second.accept(std::move(submission), std::move(reply));
    if (!event) return;
    if (std::holds_alternative<event::Saved>(*event))
      keep_checkpoint(id.trial, found->second.take_checkpoint());
    tell_plan(id, *event);
  }

  void keep_checkpoint(int id, CheckpointParts parts) {
    const TrialRecord& trial = plan_.trials()[id];
    const bool has_state = std::ranges::any_of(
        parts, [](const CheckpointPart& part) { return !part.entries.empty(); });
    if (bound_for_disk_.erase(id) > 0 && has_state)
      writer_.write({id, trial.iterations, trial.config, trial.metrics}, parts);
    if (!has_state) progress_.saved_nothing();
    checkpoints_[id] = std::move(parts);
  }

  void tell_plan(AttemptId id, const Event& event) {
    const Decisions decisions = plan_.on(id, event);
    const TrialRecord& trial = plan_.trials()[id.trial];
    apply(decisions);
    progress_.happened(trial, event, decisions);
    if (trial.finished()) checkpoints_.erase(id.trial);
  }

  /// Nothing is acted on until it is stored.
  void apply(const Decisions& decisions) {
    store_.commit(decisions, plan_.trials());
    for (const Action& action : decisions.actions) {
      const int id = action.attempt.trial;
      std::visit(
          Overloaded{
              [&](const action::Start& order) { start(action.attempt, order.resources); },
              [&](action::Inherit order) { checkpoints_[id] = checkpoints_.at(order.source); },
              [&](action::Continue) { live_.at(id).answer(verdict::Continue{}); },
              [&](action::Save order) {
                if (order.to_disk) bound_for_disk_.insert(id);
                live_.at(id).answer(verdict::Save{});
              },
              [&](action::Restore) { live_.at(id).answer(starting_point(id)); },
              [&](action::Leave) { live_.at(id).answer(verdict::Leave{}); },
          },
          action.what);
    }
  }

  void start(AttemptId id, const Resources& resources) {
    SpawnOptions options = spawn_options_for(resources);
    options.program = study_.program;
    options.logs = trial_folder(folder_, id.trial);
    const AttemptSpec spec{
        study_.trainable, id.trial,
        id.number,        Random(study_.seed).branch("trial").branch(id.trial).next(),
        options.logs,     starting_point(id.trial)};
    try {
      live_.try_emplace(id.trial, cluster_, options, spec, service_.handle<TrialDesk>());
    } catch (const Infeasible& error) {  // GPUs have been set aside since the study began.
      refused_.emplace_back(id, Failure{error.what(), Failure::Kind::final});
    }
  }

  StartingPoint starting_point(int id) const {
    const TrialRecord& trial = plan_.trials()[id];
    return {trial.config, trial.iterations, trial.saved ? checkpoints_.at(id) : CheckpointParts()};
  }

  const Study& study_;
  const Cluster& cluster_;
  std::filesystem::path folder_;
  Plan plan_;
  Store store_;
  CheckpointWriter writer_;
  Progress progress_;
  TrialDesk desk_;
  Service service_;
  std::map<int, LiveAttempt> live_;
  std::map<int, CheckpointParts> checkpoints_;  ///< Each unfinished trial's `saved` state.
  std::set<int> bound_for_disk_;
  std::vector<std::pair<AttemptId, Failure>> refused_;
};

}  // namespace

StudyResult run(const Study& study, const RunOptions& options) {
  const PlanSpec spec = validated_spec(study);
  const Cluster cluster(options.cluster);
  check_fit(spec, ClusterState::of(cluster).topology);
  check_trainable(study, cluster);
  const std::filesystem::path folder =
      options.out.empty() ? default_folder(study.name) : options.out;
  Runner(study, spec, cluster, folder, options.quiet).run();
  return read_result(folder);
}

}  // namespace corral
