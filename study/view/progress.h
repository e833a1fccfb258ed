#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "corral/runtime/clock.h"
#include "corral/scheduler/placement/placement.h"
#include "corral/scheduler/plan.h"
#include "corral/study/study.h"

namespace corral::detail {

/// Tells on stderr how a study is going: a line for each event that matters, and now and then a
/// table of the trials in play.
class Progress {
 public:
  Progress(const Study& study, const PlanSpec& spec, const Topology& node,
           std::filesystem::path folder, bool quiet);

  /// `earlier` are the trials of the runs before this one.
  void began(const std::vector<TrialRecord>& earlier) const;
  void placed(const TrialRecord& trial, const Placement& placement);

  /// `trial` is as the event left it.
  void happened(const TrialRecord& trial, const Event& event);
  void decided(const Decisions& decisions);
  void fell_back(const TrialRecord& trial, const std::string& why) const;
  void warn(int trial, const std::string& warning) const;
  void overstayed();
  void tick(const Plan& plan);
  void ended(StudyState state) const;

 private:
  void exploited(const Exploit& exploit) const;
  void exited(const TrialRecord& trial);
  void winding_up(StudyState why) const;
  void warn_once(const std::string& warning);
  void say(const std::string& line) const;
  void print(const std::string& text) const;

  const Study& study_;
  std::filesystem::path folder_;
  bool quiet_;
  bool needs_state_;
  bool winding_up_ = false;
  TimePoint started_ = Clock::now();
  TimePoint last_table_ = started_;
  bool reported_since_table_ = false;
  bool first_report_ = true;
  std::set<std::string> warned_;
  std::string last_error_;
  std::string unsaid_wait_;
  TimePoint waiting_since_;
};

}  // namespace corral::detail
