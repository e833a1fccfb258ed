#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "actors/driver.h"
#include "actors/job.h"
#include "actors/service.h"
#include "study/run/executor.h"
#include "study/run/live_attempt.h"
#include "study/run/run_observer.h"
#include "study/run/search_worker.h"
#include "study/store/checkpoint_store.h"
#include "study/store/steer_requests.h"
#include "study/store/stop_requests.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// Runs a Plan's attempts as actors of a Cluster, and keeps their checkpoints in the study's
/// folder. Destruction kills the attempts that are left.
class ClusterExecutor final : public Executor {
 public:
  ClusterExecutor(const Plan& plan, const Cluster& cluster, StudyFolder& folder,
                  StudyIdentity identity, RunObserver& observer);

  /// Throws FolderGone; DiskFull if an attempt has failed and the study's disk is full; or Error if
  /// a thread of the cluster has failed.
  std::vector<Event> wait() override;
  Seconds now() override;
  void carry_out(const Effects& effects) override;
  void close() override;

 private:
  using Events = std::vector<Event>;

  void pass_on_warm_groups();
  void end_warm_groups();
  void end(const WarmGroup& warm) const;
  void poll_attempts(Events& events);
  void poll_attempt(int trial, Events& events);
  void handle_reports(Events& events);
  void take_submission(LiveAttempt& attempt, Submission submission, Reply<Verdict> reply,
                       Events& events);
  void blame_the_machine(const LiveAttempt& attempt, Failure& failure) const;
  Events requests_to_stop();
  void check_surroundings(Events& events);
  void take_steering(Events& events);
  void announce_demand();
  bool is_overcrowded(const LiveAttempt& attempt) const;
  void pass_on_warnings(const ClusterHealth& health);
  std::filesystem::path location_of(int trial) const;

  void carry_out(const Action& action);
  void start(AttemptId id, const action::Start& start);
  TrialStart start_from(const action::Restore& state) const;

  const Plan& plan_;
  const Cluster& cluster_;
  StudyFolder& folder_;
  RunObserver& observer_;

  bool in_a_job_ = current_job().has_value();
  TimePoint clock_read_at_ = Clock::now();
  Seconds elapsed_{};
  TimePoint next_poll_of_attempts_;
  TimePoint next_poll_of_folder_;
  bool abandoned_ = false;

  RunDemand announced_;

  StopRequests stop_requests_;
  SteerRequests steer_requests_;
  Spilling spilling_;
  ReportService reports_;
  Service service_;
  CheckpointStore checkpoints_;
  SearchWorker search_;
  std::map<int, LiveAttempt> live_;  ///< By trial.
  std::vector<WarmGroup> warm_;
  Events refused_starts_;

  /// For reports that ranks have not waited at. They are answered once they have been stored.
  std::vector<Reply<Verdict>> unacknowledged_;
};

}  // namespace corral::detail
