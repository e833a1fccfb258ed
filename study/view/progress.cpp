#include "corral/study/view/progress.h"

#include <cstdio>
#include <utility>

#include <fmt/core.h>

#include "corral/runtime/text.h"
#include "corral/study/store/store.h"
#include "corral/study/view/study_view.h"
#include "corral/study/warnings.h"

namespace corral::detail {
namespace {

constexpr Seconds kTablePeriod{15};
constexpr Seconds kWaitWorthSaying{0.5};
constexpr std::size_t kMostRows = 32;

std::string score_in(const Metrics& metrics, const std::string& metric) {
  const auto found = metrics.find(metric);
  return found == metrics.end() ? "no " + metric : fmt::format("{} {:.4g}", metric, found->second);
}

}  // namespace

Progress::Progress(const Study& study, const PlanSpec& spec, const Topology& node,
                   const std::filesystem::path& folder, bool quiet)
    : study_(study), quiet_(quiet) {
  print(fmt::format("{}: {} on {} node with {}{}. Results go to {}\n", study.name,
                    count_of(study.trials, "trial"), node.simulated ? "a simulated" : "this",
                    count_of(std::ssize(node.gpus), "GPU"),
                    node.simulated ? ", so training runs on the CPU" : "", folder.string()));
  for (const std::string& warning : warnings_about(spec, node)) warn_once(warning);
}

void Progress::placed(const TrialRecord& trial, const Placement& placement) {
  unsaid_wait_.clear();
  std::string where = "the CPU";
  if (!placement.gpus.empty()) {
    const bool one = placement.gpus.size() == 1;
    where = fmt::format("{}GPU{} {} ({} {}{}{})", placement.simulated ? "simulated " : "",
                        one ? "" : "s", names_of(placement.gpus),
                        placement.ranks.size() == 1 ? "ordinal" : "ordinals",
                        join(placement.ordinals()), one ? "" : "; link ", placement.link);
  }
  Config drawn;
  for (const auto& [name, domain] : study_.space) {
    if (!std::holds_alternative<Value>(domain)) drawn.set(name, trial.config.get<Value>(name));
  }
  say(fmt::format("trial {} {} on {} {}", trial.id, trial.attempts == 0 ? "started" : "resumed",
                  where, drawn.to_string()));
  for (const std::string& warning : placement.warnings) warn_once(warning);
}

void Progress::happened(const TrialRecord& trial, const Event& event, const Decisions& decisions) {
  if (const auto* waiting = std::get_if<event::Waiting>(&event)) {
    if (unsaid_wait_.empty()) waiting_since_ = Clock::now();
    unsaid_wait_ = fmt::format("trial {} waits: it {}", trial.id, waiting->reason);
  }
  if (const auto& report = decisions.report) {
    reported_since_table_ = true;
    if (std::exchange(first_report_, false) && !report->metrics.contains(study_.metric)) {
      warn_once(fmt::format("the first report has no '{}', which is the study's metric; it has: {}",
                            study_.metric, join(keys_of(report->metrics))));
    }
  }
  if (decisions.exploit) exploited(*decisions.exploit);
  if (std::holds_alternative<event::Exited>(event)) exited(trial);
}

void Progress::saved_nothing() {
  if (!std::holds_alternative<Pbt>(study_.policy)) return;
  warn_once(
      "the trainable saves no state, so a clone gets only its donor's config and iteration; "
      "track() the state, or override save() and load()");
}

void Progress::tick(const std::vector<TrialRecord>& trials) {
  const TimePoint now = Clock::now();
  if (!unsaid_wait_.empty() && now - waiting_since_ > kWaitWorthSaying)
    say(std::exchange(unsaid_wait_, ""));
  if (now - last_table_ < kTablePeriod || !std::exchange(reported_since_table_, false)) return;
  last_table_ = now;
  std::vector<TrialResult> in_play;
  std::size_t finished = 0;
  for (const TrialRecord& trial : trials) {
    finished += trial.finished() ? 1 : 0;
    if (!trial.finished() && in_play.size() < kMostRows) in_play.push_back(result_of(trial));
  }
  say(fmt::format("{} of {} finished\n{}", finished, count_of(study_.trials, "trial"),
                  trim(format_trials(in_play, study_.metric))));
}

void Progress::exploited(const Exploit& exploit) const {
  std::vector<std::string> changes;
  for (const std::string& key : changed_keys(exploit.donor.config, exploit.config)) {
    changes.push_back(fmt::format("{} {} -> {}", key,
                                  exploit.donor.config.get<Value>(key).to_string(),
                                  exploit.config.get<Value>(key).to_string()));
  }
  say(fmt::format("trial {} cloned trial {} (exploit at iteration {}, {}): {}", exploit.trial,
                  exploit.donor.trial, exploit.donor.iteration,
                  score_in(exploit.donor.metrics, study_.metric),
                  changes.empty() ? "config unchanged" : join(changes)));
}

void Progress::exited(const TrialRecord& trial) const {
  if (trial.error) {
    say(fmt::format("trial {} failed{}: {}", trial.id,
                    trial.finished() ? "" : ", and will run again", *trial.error));
  } else {
    say(fmt::format("trial {} {} at iteration {}: {}", trial.id, to_string(trial.state),
                    trial.iterations, score_in(trial.metrics, study_.metric)));
  }
}

void Progress::warn_once(const std::string& warning) {
  if (warned_.insert(warning).second) print("warning: " + warning + "\n");
}

void Progress::say(const std::string& line) const {
  print(fmt::format("[{:7.1f}s] {}\n", Seconds(Clock::now() - started_).count(), trim(line)));
}

void Progress::print(const std::string& text) const {
  if (!quiet_)
    std::fputs(printable(text).c_str(), stderr);  // A closed terminal must not end the study.
}

}  // namespace corral::detail
