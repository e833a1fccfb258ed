// corral's side of early_stopping.py: serves a study's searcher and policy on stdin and stdout.
//
//     start STUDY        begins a study, which is given as one line of JSON
//     ask                prints the next trial's config as JSON
//     report TRIAL VALUE prints the trial's state after one more iteration, as JSON

#include <iostream>

#include "runtime/json.h"
#include "study/spec/study_file.h"
#include "tuning/plan/from_study.h"
#include "tuning/plan/ranking.h"
#include "tuning/plan/stop_rules.h"

namespace {

using namespace corral;
using namespace corral::detail;

class Server {
 public:
  explicit Server(const Study& study)
      : stop_(study.stop),
        shares_progress_(learns_from_running_trials(study)),
        objective_(objective_of(study)),
        configs_(make_config_source(study)),
        policy_(make_policy(study)) {}

  Value ask() {
    const int id = static_cast<int>(trials_.size());
    for (const TrialRecord& trial : trials_) {
      if (shares_progress_ && !trial.finished())
        configs_.tell(progress_of(objective_, trials_, trial.id));
    }
    trials_.push_back({{.config = configs_.ask(id).value_or(Config())}, id, TrialState::running});
    configs_.tell(observation_of(objective_, trials_, id));
    return trials_[id].config.entries();
  }

  Value report(int id, double value) {
    TrialRecord& trial = trials_.at(id);
    advance(trial, {{objective_.metric, value}}, objective_, stop_);
    const Report report{
        id,    trial.iterations, trial.step,   trial.step - 1, objective_.cost(trial.metrics),
        false, trial.config,     trial.metrics};
    policy_->observe(report);
    if (is_met(stop_, objective_, trial)) {
      trial.state = TrialState::completed;
    } else if (policy_->judge(report, {policy_view_of(trials_, objective_), false}).next ==
               Ruling::Next::stop) {
      trial.state = TrialState::stopped;
    }
    if (trial.finished()) configs_.tell(observation_of(objective_, trials_, id));
    return std::string(to_string(trial.state));
  }

 private:
  StopRules stop_;
  bool shares_progress_;
  Objective objective_;
  ConfigSource configs_;
  std::unique_ptr<Policy> policy_;
  std::vector<TrialRecord> trials_;
};

}  // namespace

int main() {
  std::string line;
  std::cin >> line;
  std::getline(std::cin, line);
  Server server(study_from(Setting::parse(line, "the study"), "study.json", {}));
  for (std::string verb; std::cin >> verb;) {
    int trial = 0;
    if (verb == "report") std::cin >> trial >> line;
    std::cout << to_json(verb == "ask" ? server.ask() : server.report(trial, std::stod(line)))
              << '\n'
              << std::flush;
  }
}
