#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "app/view/display.h"
#include "study/run/run_observer.h"
#include "study/store/study_folder.h"

namespace corral::detail {

/// Puts what happens in a run into words, for a Display.
class Progress : public RunObserver {
 public:
  Progress(const Plan& plan, const Nodes& nodes, const StudyFolder& folder, bool quiet);

  /// For a caller that runs quietly and speaks for itself. Each may throw, which ends the run.
  struct Listener {
    std::function<void(const std::string&)> warning;
    std::function<void(const std::string&)> waiting;  ///< Why a trial does not start.
    std::function<void()> interrupted;
  };

  /// It hears of what happens from now on.
  void listen(Listener listener) { listener_ = std::move(listener); }

  void happened(const Event& event, const Effects& effects) override;
  void warn(const std::string& warning, std::optional<int> trial) override;
  void refresh() override;
  void ended() override;

 private:
  void attempt_changed(const event::OfAttempt& event, const Effects& effects);
  void announce_extension(const TrialRecord& trial);
  void completed(const TrialRecord& trial);
  void placed(const TrialRecord& trial, const Placement& placement);
  void exploited(const Exploit& exploit);
  void exited(const TrialRecord& trial, const event::Exited& exit);
  void warn_if_never_saved(const TrialRecord& trial);
  void fell_back(const TrialRecord& trial, const std::string& why);
  void winding_up(StudyState why);
  void say_wait();
  void recalled(const TrialRecord& trial, Seconds stay);
  void warn_once(const std::string& warning);

  const Study& study_;
  const Plan& plan_;
  const StudyFolder& folder_;
  bool needs_state_;
  Display display_;
  Listener listener_;
  bool winding_up_ = false;
  event::WindUp::Cause cause_ = event::WindUp::Cause::signal;
  bool first_report_ = true;
  std::set<std::string> warned_;
  std::set<std::string> failures_shown_;
  std::map<int, std::int64_t> extended_from_;  ///< By trial, the iterations that it had.
  std::set<int> asked_to_stop_;
  std::set<int> recalled_;
  std::set<std::string> waits_said_;
  std::string packing_;
  std::pair<int, std::string> unsaid_wait_;  ///< A trial, and what it waits for.
  TimePoint waiting_since_;
};

}  // namespace corral::detail
