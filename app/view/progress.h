#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "app/view/display.h"
#include "scheduler/placement/placement.h"

namespace corral::detail {

/// Puts what happens in a run into words, for a Display.
class Progress {
 public:
  Progress(const Study& study, const Plan& plan, const Nodes& nodes, std::filesystem::path folder,
           bool quiet);

  /// For a caller that runs quietly and speaks for itself. Each may throw, which ends the run.
  struct Listener {
    std::function<void(const std::string&)> warning;
    std::function<void(const std::string&)> waiting;  ///< Why a trial does not start.
    std::function<void()> interrupted;
  };

  /// It hears of what happens from now on.
  void listen(Listener listener) { listener_ = std::move(listener); }

  void placed(const TrialRecord& trial, const Placement& placement);

  /// `trial` is as the event left it.
  void happened(const TrialRecord& trial, const Event& event);
  void decided(const Effects& decisions);
  void fell_back(const TrialRecord& trial, const std::string& why);
  void warn(int trial, const std::string& warning);
  void warn_once(const std::string& warning);
  void overstayed();
  void warned_by_slurm() { warned_by_slurm_ = true; }

  /// One trial, or the whole study.
  void asked_to_stop(std::optional<int> trial);
  void tick();
  void ended();

 private:
  void exploited(const Exploit& exploit);
  void exited(const TrialRecord& trial);
  void winding_up(StudyState why);

  const Study& study_;
  const Plan& plan_;
  std::filesystem::path folder_;
  bool needs_state_;
  Display display_;
  Listener listener_;
  bool winding_up_ = false;
  bool warned_by_slurm_ = false;
  bool first_report_ = true;
  std::set<std::string> warned_;
  std::set<std::string> failures_shown_;
  std::set<std::optional<int>> asked_to_stop_;
  std::string unsaid_wait_;
  TimePoint waiting_since_;
};

}  // namespace corral::detail
