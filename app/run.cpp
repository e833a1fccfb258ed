#include "corral/run.h"

#include "app/export/tensorboard.h"
#include "app/export/trackers.h"
#include "app/usual_observer.h"
#include "app/view/progress.h"

namespace corral {
namespace {

using namespace detail;

class UsualObserver final : public Progress {
 public:
  UsualObserver(const Plan& plan, const Nodes& nodes, const StudyFolder& folder, bool quiet)
      : Progress(plan, nodes, folder, quiet),
        tensorboard_(folder.path() / "tensorboard"),
        trackers_(plan.study().log_to, folder.location()) {}

  void happened(const Event& event, const Effects& effects) override {
    if (effects.report) tensorboard_.add(*effects.report);
    Progress::happened(event, effects);
  }

  void refresh() override {
    if (Clock::now() >= next_flush_) {
      next_flush_ = deadline_after(Seconds(0.25));
      tensorboard_.flush();
      warn_of_gaps();
    }
    Progress::refresh();
  }

  void ended() override {
    tensorboard_.finish();
    warn_of_gaps();
    trackers_.finish([this](const std::string& warning) { warn(warning, std::nullopt); });
    Progress::ended();
  }

 private:
  void warn_of_gaps() {
    if (!tensorboard_.take_failure()) return;
    warn(
        "cannot write TensorBoard's files, so they will have gaps; the study's own records are "
        "whole",
        std::nullopt);
  }

  TensorBoard tensorboard_;
  Trackers trackers_;
  TimePoint next_flush_;
};

}  // namespace

MakeObserver detail::usual_observer(bool quiet) {
  return [quiet](const Plan& plan, const Nodes& nodes, const StudyFolder& folder) {
    return std::make_unique<UsualObserver>(plan, nodes, folder, quiet);
  };
}

StudyResult run(const Study& study, const RunOptions& options) {
  return run_study(study, options, usual_observer(options.quiet));
}

StudyResult resume(const std::filesystem::path& folder, const ResumeOptions& options) {
  return resume_study(folder, options, usual_observer(options.quiet));
}

}  // namespace corral
