#pragma once

#include <functional>
#include <memory>

#include "corral/run.h"
#include "study/run/run_observer.h"
#include "study/store/store.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// A run could not go on, and has left a study that can be resumed.
class StudyStopped : public Error {
 public:
  StudyStopped(const std::string& message, std::filesystem::path folder)
      : Error(message), folder_(std::move(folder)) {}

  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
};

/// Makes the observer of a run that is about to begin. All three arguments outlive it.
using MakeObserver = std::function<std::unique_ptr<RunObserver>(
    const Plan& plan, const Nodes& nodes, const StudyFolder& folder)>;

/// `corral::run` and `corral::resume`, for any observer.
StudyResult run_study(const Study& study, const RunOptions& options, const MakeObserver& observe);
StudyResult resume_study(const std::filesystem::path& folder, const ResumeOptions& options,
                         const MakeObserver& observe);

/// One run of a study that has been validated, and that fits on the cluster.
struct RunRequest {
  Setup setup;
  Records earlier{};
  bool retry_failed = false;
};

/// Joins a Plan, a ClusterExecutor and the store in a Runner, and runs it. If it throws, the trials
/// have been killed.
void run_on(const Cluster& cluster, Store& store, RunRequest request, const MakeObserver& observe);

/// The command that carries the study on, quoted for a shell.
std::string resume_line(const std::filesystem::path& folder);

}  // namespace corral::detail
