#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "corral/detail/trial_source.h"

namespace corral {

/// One report, as a policy sees it.
struct Report {
  int trial = 0;
  std::int64_t iteration = 0;
  double step = 0;           ///< The iteration, or the study's `unit` if it has one.
  double previous_step = 0;  ///< That of the report before.
  double cost = 0;  ///< The metric, turned so that less is better. Infinite if it is not finite.

  /// The trial was let go on from this step before, and has since gone back to a checkpoint.
  bool repeated = false;

  Config config{};    ///< What the trial has trained with.
  Metrics metrics{};  ///< All that it has reported this time.

  /// Whether it has reached or passed a multiple of `interval` since the report before.
  bool crosses(double interval) const;
};

/// One trial, for a `Trials` that a test of a policy makes up.
struct TrialSnapshot {
  Config config{};
  Metrics metrics{};
  double step = 0;
  bool finished = false;
  bool held = false;
  std::optional<double> saved_cost{};
  int last_exploit = 0;
};

/// A read-only view of a study's trials, which are numbered from 0. One that a policy is given is
/// valid until that call returns. A method throws Error if there is no such trial.
class Trials {
 public:
  /// For testing a policy without a study.
  explicit Trials(std::vector<TrialSnapshot> trials, bool at_rest = false);
  Trials(std::shared_ptr<const detail::TrialSource> source, bool at_rest)
      : source_(std::move(source)), at_rest_(at_rest) {}

  int size() const { return source_->size(); }

  /// Whether it has completed, been stopped or failed.
  bool finished(int trial) const { return at(trial).finished; }
  const Config& config(int trial) const { return *at(trial).config; }

  /// Its latest report. Empty from when it is replaced by a clone until it next reports.
  const Metrics& metrics(int trial) const { return *at(trial).metrics; }

  /// How far it has trained, in the study's unit.
  double step(int trial) const { return at(trial).step; }

  /// Whether it waits for the policy to wake it.
  bool held(int trial) const { return at(trial).held; }

  /// Whether every unfinished trial is held and no new one will start.
  bool at_rest() const { return at_rest_; }

  /// The cost that its latest checkpoint earned. Nothing if it cannot be cloned: it is finished, or
  /// has not saved since it started or was itself replaced.
  std::optional<double> saved_cost(int trial) const { return source_->saved_cost(checked(trial)); }

  /// The number, in the study, of the exploit that last replaced it, or 0.
  int last_exploit(int trial) const { return at(trial).last_exploit; }

 private:
  int checked(int trial) const;
  detail::TrialSource::View at(int trial) const { return source_->view(checked(trial)); }

  std::shared_ptr<const detail::TrialSource> source_;
  bool at_rest_;
};

/// Replaces a trial's state by the latest checkpoint of `source`, and its config by this one. A
/// trial that names itself keeps its state.
struct Clone {
  int source = 0;
  Config config;
};

/// What a policy wants done with a trial that has just reported.
struct Ruling {
  enum class Next : std::uint8_t {
    go_on,
    yield,  ///< Pause if another trial is waiting for GPUs, and go on in its turn.
    hold,   ///< Wait until the policy wakes it. One that it never wakes ends as stopped.
    stop,
  };

  Next next = Next::go_on;
  bool save = false;  ///< Take a checkpoint, so that others can clone it.
  std::optional<Clone> clone{};
};

struct Wakeup {
  int trial = 0;
  std::optional<Clone> clone{};
};

/// Decides who goes on, who stops, who pauses and who clones whom. It needs no storage: on a resume
/// it is built anew, and observes every stored report.
class Policy {
 public:
  virtual ~Policy() = default;

  /// Sees each report first. A trial that goes back to a checkpoint reports the same steps again.
  virtual void observe(const Report& /*report*/) {}

  /// Not asked about a trial's last report.
  virtual Ruling judge(const Report& report, const Trials& trials) = 0;

  /// The held trials that may go on. Asked whenever there are some, and one could run.
  virtual std::vector<Wakeup> wake(const Trials& /*trials*/) { return {}; }

  /// Whether it ever yields, holds, saves or clones. Command trials cannot do these.
  virtual bool uses_checkpoints() const { return false; }
};

}  // namespace corral
