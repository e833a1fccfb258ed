#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "corral/detail/trial_source.h"

namespace corral {

/// One report of a trial, as a policy sees it.
struct Report {
  int trial = 0;
  std::int64_t iteration = 0;  ///< Iterations done, including this one.
  double step = 0;             ///< The iteration, or the study's `unit` if it has one.
  double previous_step = 0;    ///< The `step` of the trial's previous report.
  /// The metric, negated if need be so that less is better. Infinite if it is missing or not
  /// finite.
  double cost = 0;

  /// True if the trial was allowed past this step before, and has since gone back to a checkpoint.
  bool repeated = false;

  Config config{};    ///< The config that the trial has trained with.
  Metrics metrics{};  ///< Every metric in this report, as it was reported.

  /// Whether the trial has reached or passed a multiple of `interval` since its previous report.
  bool crosses(double interval) const;
};

/// One made-up trial, for testing a policy. Each field is what the method of `Trials` with the same
/// name returns.
struct TrialSnapshot {
  Config config{};
  Metrics metrics{};
  double step = 0;
  bool finished = false;
  bool held = false;
  std::optional<double> saved_cost{};
  int last_exploit = 0;
  bool completed = false;
};

/// A read-only view of a study's trials, which are numbered from 0. The view that a policy is
/// given, and references from it, are valid only until that call returns. Each method that takes a
/// trial's number throws Error if there is no such trial.
class Trials {
 public:
  /// Makes a view that owns these trials, for testing a policy without a study.
  explicit Trials(std::vector<TrialSnapshot> trials, bool at_rest = false);

  /// For corral's own use.
  Trials(std::shared_ptr<const detail::TrialSource> source, bool at_rest)
      : source_(std::move(source)), at_rest_(at_rest) {}

  /// The number of trials made so far, including finished ones.
  int size() const { return source_->size(); }

  /// Whether the trial has completed, been stopped or failed.
  bool finished(int trial) const { return at(trial).finished; }

  /// Whether the trial has finished by running to its end.
  bool completed(int trial) const { return at(trial).completed; }

  /// The trial's current config.
  const Config& config(int trial) const { return *at(trial).config; }

  /// The trial's latest report. It is empty from when a clone replaces the trial until its next
  /// report.
  const Metrics& metrics(int trial) const { return *at(trial).metrics; }

  /// How far the trial has trained, in the study's unit.
  double step(int trial) const { return at(trial).step; }

  /// Whether the policy has paused the trial with `Ruling::Next::hold`, and has not woken it yet.
  bool held(int trial) const { return at(trial).held; }

  /// Whether every unfinished trial is held and no new one will start.
  bool at_rest() const { return at_rest_; }

  /// The cost that the trial's latest checkpoint earned. Nothing if the trial cannot be a donor: it
  /// has finished, or has no checkpoint since it started or was itself replaced.
  std::optional<double> saved_cost(int trial) const { return source_->saved_cost(checked(trial)); }

  /// The number of the exploit that last replaced the trial by a clone, or 0. Exploits are counted
  /// over the whole study.
  int last_exploit(int trial) const { return at(trial).last_exploit; }

 private:
  int checked(int trial) const;
  detail::TrialSource::View at(int trial) const { return source_->view(checked(trial)); }

  std::shared_ptr<const detail::TrialSource> source_;
  bool at_rest_;
};

/// Replaces a trial's state by the latest checkpoint of the donor, `source`, and its config by
/// `config`. A trial that is its own donor keeps its state.
struct Clone {
  int source = 0;
  Config config;
};

/// What a policy wants done with a trial that has just reported. The default lets it go on.
/// Anything but `go_on` or `stop` alone needs `Policy::uses_checkpoints`.
struct Ruling {
  enum class Next : std::uint8_t {
    go_on,
    yield,  ///< Pause if another trial is waiting for GPUs, and queue up again.
    hold,  ///< Pause until the policy wakes the trial. If it never does, the trial ends as stopped.
    stop,
  };

  Next next = Next::go_on;
  bool save = false;             ///< Take a checkpoint, so that others can clone it.
  std::optional<Clone> clone{};  ///< Replace the trial by a clone. Ignored with `stop`.
};

/// Lets a held trial go on, after replacing it by `clone` if that is set.
struct Wakeup {
  int trial = 0;
  std::optional<Clone> clone{};
};

/// Decides which trials go on, stop, pause or are replaced by clones. It runs in the driver, one
/// call at a time, and trials wait for its answers. It needs no storage: on a resume it is built
/// anew, and observes every stored report.
class Policy {
 public:
  virtual ~Policy() = default;

  /// Called for each report, before `judge`. A trial that goes back to a checkpoint reports the
  /// same steps again.
  virtual void observe(const Report& /*report*/) {}

  /// Decides what the trial that made `report` does next. It is not called for a trial's last
  /// report.
  virtual Ruling judge(const Report& report, const Trials& trials) = 0;

  /// Returns the held trials that may go on. It is called whenever some trial is held and one could
  /// run. Waking a trial that is not held is an error. After an answer that has clones, it is not
  /// called until the donors' checkpoints are on the disk. If the driver is killed before that, the
  /// resume has `judge` rule again on all the trials in that answer.
  virtual std::vector<Wakeup> wake(const Trials& /*trials*/) { return {}; }

  /// Must return true if the policy ever yields, holds, saves or clones. A study of command trials
  /// refuses such a policy, unless it has a `checkpoint.path`.
  virtual bool uses_checkpoints() const { return false; }
};

}  // namespace corral
