#pragma once

#include <functional>
#include <vector>

#include "actors/driver.h"
#include "corral/study.h"
#include "trainers/report_service.h"
#include "tuning/plan/from_study.h"

namespace corral::detail {

/// The group of actors whose processes are a trial's ranks.
struct Hosts {
  GroupHold group;

  /// Starts an attempt on every rank. The kind fills in the spec's `trainable` and `directory`.
  std::function<std::vector<Future<RankOutcome>>(AttemptSpec, const Handle<ReportService>&)> run;

  /// How many of the ranks, from rank 0, send each report.
  std::size_t reporting_ranks = 0;
};

/// What a trial's code is: a C++ trainable, a Python function or class, or a command. A kind has no
/// state, and each method takes a study of that kind.
class TrialKind {
 public:
  virtual ~TrialKind() = default;

  virtual Abilities abilities(const Study& /*study*/) const { return {}; }

  /// Whether one trial's processes serve the next, if the study does not say.
  virtual bool is_warm_by_default() const { return false; }

  /// Throws InvalidKey if the study has a setting that does not suit this kind.
  virtual void validate(const Study& study) const = 0;

  /// Throws InvalidKey unless the trial's code is there to run. It may start the code's program on
  /// `cluster` for a moment. `simulated` is about the node that the trials are to run on.
  /// Throws Interrupted if Ctrl-C comes meanwhile.
  virtual void check_code(const Study& study, const Cluster& cluster, bool simulated) const = 0;

  /// Asks for a group, with the kind's own `options.program`. The study must outlive the result.
  /// Throws as `spawn_group` does.
  virtual Hosts spawn(const Study& study, const Cluster& cluster, GroupOptions options) const = 0;
};

/// Goes by which of `python`, `command` and `trainable` the study has.
const TrialKind& kind_of(const Study& study);

inline Abilities abilities_of(const Study& study) { return kind_of(study).abilities(study); }

}  // namespace corral::detail
