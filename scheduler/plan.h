#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <variant>
#include <vector>

#include "corral/scheduler/plan_spec.h"
#include "corral/scheduler/topology/topology.h"

namespace corral::detail {

/// One stay of a trial on one group of ranks.
struct AttemptId {
  int trial = 0;
  int number = 0;  ///< From 1.

  auto operator<=>(const AttemptId&) const = default;
};

struct Failure {
  enum class Kind : std::uint8_t {
    ordinary,  ///< Costs one of the trial's retries.
    hardware,  ///< The GPU's fault: the trial runs again for free.
    final,     ///< Another try could not help.
  };

  std::string message;
  Kind kind = Kind::ordinary;
};

/// What happens to attempts.
namespace event {
struct Waiting {
  std::string reason;
};
struct Placed {
  std::vector<int> gpus;
};
/// All ranks have reported one iteration, and wait for an answer.
struct Reported {
  Metrics metrics;
  bool last = false;  ///< The trainable has no more to do.
};
/// All ranks have saved, and wait for an answer.
struct Saved {};
/// All of its processes are gone.
struct Exited {
  std::optional<Failure> failure;
};
}  // namespace event

using Event =
    std::variant<event::Waiting, event::Placed, event::Reported, event::Saved, event::Exited>;

/// What the Plan wants done.
namespace action {
/// Ask for resources, and run the trial from its `saved` state if it has one.
struct Start {
  Resources resources;
};
/// The trial's `saved` state is now the one that `source` holds.
struct Inherit {
  int source = 0;
};
// The rest answer a report or a save.
struct Continue {};
struct Save {
  bool to_disk = false;
};
/// Load the trial's `saved` state, and go on with its new config.
struct Restore {};
struct Leave {};
}  // namespace action

struct Action {
  AttemptId attempt;
  std::variant<action::Start, action::Inherit, action::Continue, action::Save, action::Restore,
               action::Leave>
      what;
};

struct ReportRecord {
  AttemptId attempt;
  std::int64_t iteration = 0;
  Metrics metrics;
};

struct Exploit {
  int trial = 0;
  std::int64_t iteration = 0;  ///< The trial's, when it was replaced.
  SavePoint donor;
  Config config;  ///< The donor's, mutated.
};

/// All that follows from one event. Store it before acting on it.
struct Decisions {
  std::set<int> changed_trials;
  std::optional<ReportRecord> report;
  std::optional<Exploit> exploit;
  std::vector<Action> actions;
};

/// A study's decisions, as a state machine: events in, actions out, and no I/O.
///
/// It keeps one request for resources open at a time, and makes the next when that one is placed.
/// So as many trials run as fit, in order, and a config is drawn as late as it can be.
class Plan {
 public:
  /// `node` only sizes the default request of a trial without GPUs.
  Plan(PlanSpec spec, const Topology& node);

  Decisions begin();

  /// Ignores an event about an attempt that is over.
  Decisions on(AttemptId attempt, const Event& event);

  /// Records that every attempt has been cut short, and starts no more.
  Decisions interrupt();

  bool finished() const { return live_.empty(); }
  const std::vector<TrialRecord>& trials() const { return trials_; }

  /// Every request that a trial of this study could make.
  std::vector<Resources> possible_requests() const;

 private:
  struct Attempt {
    int number = 0;
    Resources resources;
    bool last_report = false;
    std::optional<TrialState> leaving_as;
  };

  void handle(TrialRecord& trial, Attempt& attempt, const event::Waiting& waiting);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Placed& placed);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Reported& reported);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Saved& saved);
  void handle(TrialRecord& trial, Attempt& attempt, const event::Exited& exited);

  void rule_on(TrialRecord& trial, Attempt& attempt);
  void clone(TrialRecord& trial, const Attempt& attempt, Ruling::Clone order);
  void fail(TrialRecord& trial, const Failure& failure);
  void request_next();
  std::optional<int> take_next_trial();
  bool has_unstarted_trials() const;
  bool someone_waits() const;
  Resources request_for(int gpus) const;
  Resources request_for(const Config& config) const;

  PlanSpec spec_;
  std::optional<int> cpu_capacity_;
  std::unique_ptr<Policy> policy_;
  std::vector<TrialRecord> trials_;
  std::map<int, Attempt> live_;
  std::optional<int> unplaced_;  ///< The live trial that has no resources yet.
  std::deque<int> retries_;
  std::deque<int> paused_;
  Decisions decisions_;
};

}  // namespace corral::detail
