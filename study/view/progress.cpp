#include "corral/study/view/progress.h"

#include <cstdio>
#include <utility>

#include <fmt/core.h>

#include "corral/runtime/text.h"
#include "corral/study/store/reading.h"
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
                   std::filesystem::path folder, bool quiet)
    : study_(study),
      folder_(std::move(folder)),
      quiet_(quiet),
      needs_state_(make_policy(spec)->uses_checkpoints()) {
  print(fmt::format("{}: {} on {} node with {}{}. Results go to {}\n", study.name,
                    count_of(study.trials, "trial"), node.simulated ? "a simulated" : "this",
                    count_of(std::ssize(node.gpus), "GPU"),
                    node.simulated ? ", so training runs on the CPU" : "", folder_.string()));
  for (const std::string& warning : warnings_about(spec, node)) warn_once(warning);
}

void Progress::began(const std::vector<TrialRecord>& earlier) const {
  if (earlier.empty()) return;
  print(fmt::format("Resuming, with {} finished and {} unfinished\n",
                    count_of(std::ranges::count_if(earlier, &TrialRecord::finished), "trial"),
                    std::ranges::count_if(earlier, std::not_fn(&TrialRecord::finished))));
  if (std::ssize(earlier) == study_.trials && std::ranges::all_of(earlier, &TrialRecord::finished))
    print("Finished trials stay as they are, whatever has changed. --trials adds new ones\n");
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
  for (const auto& [name, parameter] : study_.space) {
    if (!is_constant(parameter.domain) && trial.config.contains(name))
      drawn.set(name, trial.config.get<Value>(name));
  }
  say(fmt::format("trial {} {} on {} {}", trial.id, trial.attempts == 0 ? "started" : "resumed",
                  where, drawn.to_string()));
  for (const std::string& warning : placement.warnings) warn_once(warning);
}

void Progress::happened(const TrialRecord& trial, const Event& event) {
  if (const auto* waiting = std::get_if<event::Waiting>(&event)) {
    if (unsaid_wait_.empty()) waiting_since_ = Clock::now();
    unsaid_wait_ = fmt::format("trial {} waits: it {}", trial.id, waiting->reason);
  }
  if (const auto* saved = std::get_if<event::Saved>(&event);
      saved != nullptr && saved->empty && needs_state_) {
    warn_once(
        "the trainable saves no state, so a paused or cloned trial gets only its config and "
        "iteration; "
        "track() the state, or override save() and load()");
  }
  if (std::holds_alternative<event::Exited>(event)) exited(trial);
}

void Progress::decided(const Decisions& decisions) {
  if (const auto& report = decisions.report) {
    reported_since_table_ = true;
    if (std::exchange(first_report_, false) && !report->metrics.contains(study_.metric)) {
      warn_once(fmt::format("the first report has no '{}', which is the study's metric; it has: {}",
                            study_.metric, join(keys_of(report->metrics))));
    }
  }
  for (const Exploit& exploit : decisions.exploits) exploited(exploit);
}

void Progress::fell_back(const TrialRecord& trial, const std::string& why) const {
  warn(trial.id,
       why + (trial.saves.empty() ? "; there is none before it, so the trial starts over"
                                  : fmt::format("; going back to iteration {}", trial.iterations)));
}

void Progress::warn(int trial, const std::string& warning) const {
  print(fmt::format("warning: trial {}: {}\n", trial, warning));
}

void Progress::overstayed() {
  warn_once(
      fmt::format("a trial was still running {} after its last iteration, and was ended; if it was "
                  "saving, raise timeout.grace",
                  format_duration(study_.timeout.grace)));
}

void Progress::ended(StudyState state) const {
  if (state == StudyState::finished) return;
  print(fmt::format("{}\n", how_it_ended(state, folder_)));
}

void Progress::winding_up(StudyState why) const {
  if (why == StudyState::gave_up) {
    say(
        fmt::format("giving up: the first {} failed in the same way, before any report "
                    "(give_up_after: 0 turns this off)",
                    count_of(study_.give_up_after, "trial")));
    return;
  }
  say(fmt::format(
      "{}: {}. Ctrl-C{} kills them at once",
      why == StudyState::timed_out ? "the study's time limit is reached" : "interrupted",
      study_.command.empty() ? "trials checkpoint at their next report, and stop"
                             : "trials are sent SIGTERM",
      why == StudyState::timed_out ? " twice" : " again"));
}

void Progress::tick(const Plan& plan) {
  if (const auto why = plan.winding_up(); why && !std::exchange(winding_up_, true))
    winding_up(*why);
  if (winding_up_) return;
  const TimePoint now = Clock::now();
  if (!unsaid_wait_.empty() && now - waiting_since_ > kWaitWorthSaying)
    say(std::exchange(unsaid_wait_, ""));
  if (now - last_table_ < kTablePeriod || !std::exchange(reported_since_table_, false)) return;
  last_table_ = now;
  std::vector<TrialResult> in_play;
  std::size_t finished = 0;
  for (const TrialRecord& trial : plan.trials()) {
    finished += trial.finished() ? 1 : 0;
    if (!trial.finished() && in_play.size() < kMostRows)
      in_play.push_back(result_of(trial, plan.spec().objective));
  }
  say(fmt::format("{} of {} finished\n{}", finished, count_of(study_.trials, "trial"),
                  trim(format_trials(in_play, study_.metric))));
}

void Progress::exploited(const Exploit& exploit) const {
  std::vector<std::string> changes;
  for (const std::string& key : changed_keys(exploit.donor.standing.config, exploit.config)) {
    changes.push_back(fmt::format("{} {} -> {}", key,
                                  exploit.donor.standing.config.get(key, Value()).to_string(),
                                  exploit.config.get(key, Value()).to_string()));
  }
  if (exploit.trial == exploit.donor.checkpoint.trial) {
    say(fmt::format("trial {} changes its config at iteration {}: {}", exploit.trial,
                    exploit.iteration, join(changes)));
    return;
  }
  say(fmt::format("trial {} cloned trial {} (exploit at iteration {}, {}): {}", exploit.trial,
                  exploit.donor.checkpoint.trial, exploit.donor.checkpoint.iteration,
                  score_in(exploit.donor.standing.metrics, study_.metric),
                  changes.empty() ? "config unchanged" : join(changes)));
}

void Progress::exited(const TrialRecord& trial) {
  if (trial.failure && trial.state != TrialState::paused) {
    const std::string& error = trial.failure->message;
    const bool repeats = std::exchange(last_error_, error) == error;
    say(fmt::format("trial {} failed{}: {}", trial.id,
                    trial.finished() ? "" : ", and will run again",
                    repeats ? split(error, '\n')[0] : error));
  } else {
    say(fmt::format("trial {} {} at iteration {}: {}", trial.id,
                    to_string(trial.closing_as.value_or(trial.state)), trial.iterations,
                    score_in(trial.metrics, study_.metric)));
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
