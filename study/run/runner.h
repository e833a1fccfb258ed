#pragma once

#include <map>
#include <vector>

#include "actors/job.h"
#include "actors/service.h"
#include "app/export/tensorboard.h"
#include "app/view/progress.h"
#include "study/run/live_attempt.h"
#include "study/store/checkpoint_store.h"
#include "study/store/store.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// Carries a Plan out on a Cluster. It decides nothing, and acts on nothing until it is stored.
class Runner {
 public:
  Runner(const Study& study, Plan& plan, const Cluster& cluster, Store& store, Progress& progress);

  /// Until the study ends or has wound up. If it throws, destruction kills the trials.
  void run(bool retry_failed);

 private:
  Seconds now();

  void attend_to_job();
  void attend_to_vault();
  void attend_to_folder();
  void flush_tensorboard();

  void hear_ranks();
  void poll_attempts();
  std::optional<std::pair<AttemptId, Event>> next_news(const auto& wanted);
  void deliver(AttemptId id, const Event& event);
  void accept(Submission submission, Reply<Verdict> reply);

  void apply(const Effects& decisions);
  void commit();
  void carry_out(const Action& action);
  void start(AttemptId id);
  TrialStart starting_point(int id);

  const Study& study_;
  Plan& plan_;
  const Cluster& cluster_;
  Store& store_;
  Progress& progress_;
  std::filesystem::path folder_;
  bool in_a_job_ = current_job().has_value();
  TimePoint clock_read_at_ = Clock::now();
  Seconds elapsed_{};
  ReportService reports_;
  Service service_;
  CheckpointStore vault_;
  TensorBoard tensorboard_;
  TimePoint next_look_at_folder_;
  TimePoint next_poll_;
  std::vector<Action> going_on_;  ///< They wait for the commit.
  std::map<int, LiveAttempt> live_;
  std::optional<WarmGroup> warm_;  ///< Only while the Plan hears of its attempt's end.
  std::vector<std::pair<AttemptId, Failure>> refused_;
};

}  // namespace corral::detail
