#include "app/view/progress.h"

#include <utility>

#include <fmt/core.h>

#include "actors/job.h"
#include "app/view/study_view.h"
#include "runtime/text.h"
#include "study/spec/warnings.h"

namespace corral::detail {
namespace {

constexpr Seconds kWaitWorthSaying{0.5};

std::string score_in(const Metrics& metrics, const std::string& metric) {
  const auto found = metrics.find(metric);
  return found == metrics.end() ? "no " + metric : fmt::format("{} {:.4g}", metric, found->second);
}

std::string in_words(const Nodes& nodes) {
  const bool simulated = nodes[0].simulated;
  if (!is_allocation(nodes)) return simulated ? "a simulated node" : "this node";
  return count_of(std::ssize(nodes), simulated ? "simulated node" : "node");
}

}  // namespace

Progress::Progress(const Plan& plan, const Nodes& nodes, const StudyFolder& folder, bool quiet)
    : study_(plan.study()),
      plan_(plan),
      folder_(folder),
      needs_state_(make_policy(study_)->uses_checkpoints()),
      display_(BoardMaker(plan, nodes), folder.path(), quiet) {
  display_.print(fmt::format(
      "{}: {} on {} with {}{}.\nResults go to {}\n", study_.name,
      study_.repeats == 1
          ? count_of(study_.trials, "trial")
          : fmt::format("{} of {} repeats", count_of(study_.trials, "config"), study_.repeats),
      in_words(nodes), count_of(static_cast<std::int64_t>(count_gpus(nodes)), "GPU"),
      nodes[0].simulated ? ", so training runs on the CPU" : "", folder.location().string()));
  for (const std::string& warning : warnings_about(study_, nodes)) warn_once(warning);
  const std::vector<TrialRecord>& earlier = plan.trials();
  if (earlier.empty()) return;
  display_.print(
      fmt::format("Resuming, with {} finished and {} unfinished\n",
                  count_of(std::ranges::count_if(earlier, &TrialRecord::finished), "trial"),
                  std::ranges::count_if(earlier, std::not_fn(&TrialRecord::finished))));
  if (std::ssize(earlier) == trial_count(study_) &&
      std::ranges::all_of(earlier, &TrialRecord::finished))
    display_.print(
        "Finished trials stay as they are, whatever has changed. --trials adds new ones, and "
        "--extend carries the best on\n");
  for (const TrialRecord& trial : earlier) {
    if (trial.extended && !trial.finished()) announce_extension(trial);
  }
}

void Progress::announce_extension(const TrialRecord& trial) {
  extended_from_[trial.id] = trial.iterations;
  if (trial.checkpoints.empty()) {
    display_.print(fmt::format(
        "trial {} is extended, but has no checkpoint, so it is started again\n", trial.id));
  } else {
    display_.print(fmt::format("trial {} is extended from iteration {}\n", trial.id,
                               trial.checkpoints.back().state.iterations));
  }
}

void Progress::completed(const TrialRecord& trial) {
  if (const auto from = extended_from_.find(trial.id);
      from != extended_from_.end() && trial.iterations <= from->second) {
    warn(fmt::format("it ended by itself at iteration {} again; to extend it, also change the "
                     "parameter that sets its length, as with --set space.epochs=N",
                     trial.iterations),
         trial.id);
  }
  const Metrics values = plan_.objective().values(trial);
  for (const std::string& name : plan_.objective().other_metrics()) {
    if (!values.contains(name))
      warn_once(
          fmt::format("a trial has completed without reporting '{}', so it is not on the front, "
                      "and meets no constraint on that",
                      name));
  }
}

void Progress::placed(const TrialRecord& trial, const Placement& placement) {
  unsaid_wait_ = {};
  std::string where = "the CPU";
  if (!placement.gpus.empty()) {
    const bool one = placement.gpus.size() == 1;
    where = fmt::format("{}GPU{} {} ({} {}{}{})", placement.simulated ? "simulated " : "",
                        one ? "" : "s", names_of(placement.gpus),
                        placement.ranks.size() == 1 ? "ordinal" : "ordinals",
                        join(placement.ordinals()), one ? "" : "; link ", placement.link);
  }
  if (trial.gpu_share < 1) where = fmt::format("{:.2g} of {}", trial.gpu_share, where);
  if (!placement.node.empty()) where = fmt::format("{}, {}", placement.node, where);
  display_.mention(fmt::format("trial {} {} on {} {}", trial.id,
                               trial.attempts == 1 ? "started" : "resumed", where,
                               drawn_part(study_.space, trial.config)));
  for (const std::string& warning : placement.warnings) warn_once(warning);
}

void Progress::happened(const Event& event, const Effects& effects) {
  if (const auto* wind_up = std::get_if<event::WindUp>(&event)) cause_ = wind_up->cause;
  if (const auto* stop = std::get_if<event::StopTrial>(&event);
      stop != nullptr && asked_to_stop_.insert(stop->trial).second)
    display_.say(fmt::format("trial {} is asked to stop", stop->trial));
  if (effects.steered && !effects.steered->changes.empty())
    display_.say("the study is changed: " + join(effects.steered->changes, "; "));
  for (const int trial : effects.set_back)
    fell_back(plan_.trials()[trial], std::get<event::Lost>(event).why);
  if (const auto* of_attempt = std::get_if<event::OfAttempt>(&event))
    attempt_changed(*of_attempt, effects);
  for (const Exploit& exploit : effects.exploits) exploited(exploit);
}

void Progress::attempt_changed(const event::OfAttempt& event, const Effects& effects) {
  const TrialRecord& trial = plan_.trials()[event.attempt.trial];
  if (const auto* waiting = std::get_if<event::Waiting>(&event.what)) {
    if (unsaid_wait_.second.empty()) waiting_since_ = Clock::now();
    unsaid_wait_ = {trial.id, waiting->reason};
  }
  if (const auto* recall = std::get_if<event::Recalled>(&event.what); recall && recall->stay)
    recalled(trial, *recall->stay);
  if (effects.placed) placed(trial, std::get<event::Placed>(event.what).placement);
  if (const auto& report = effects.report) {
    display_.note_progress();
    if (std::exchange(first_report_, false) && !report->metrics.contains(study_.metric)) {
      warn_once(fmt::format("the first report has no '{}', which is the study's metric; it has: {}",
                            study_.metric, join(keys_of(report->metrics))));
    }
  }
  const auto* saved = std::get_if<event::Saved>(&event.what);
  if (saved != nullptr && saved->empty && plan_.abilities().saves_itself()) {
    warn_if_never_saved(trial);
  } else if (saved != nullptr && saved->empty && needs_state_) {
    warn_once(
        "the trainable saves no state, so a paused or cloned trial gets only its config and "
        "iteration; track() the state, or override save() and load()");
  }
  if (const auto* exit = std::get_if<event::Exited>(&event.what)) exited(trial, *exit);
}

void Progress::recalled(const TrialRecord& trial, Seconds stay) {
  if (trial.state != TrialState::running || !recalled_.insert(trial.id).second) return;
  std::string when = "when it ends, as it saves no state";
  if (plan_.demand().pausing != Pausing::impossible) {
    when = "at its next checkpoint";
    if (stay > Seconds()) when += fmt::format(", once it has run for {}", format_duration(stay));
  }
  display_.mention(fmt::format("trial {} is to give its GPUs back {}", trial.id, when));
}

/// Trial after trial may wait for the same reason, which is said once.
void Progress::say_wait() {
  const auto [trial, reason] = std::exchange(unsaid_wait_, {});
  if (!waits_said_.insert(reason).second) return;
  const std::string line = fmt::format("trial {} waits: it {}", trial, reason);
  if (listener_.waiting) listener_.waiting(line);
  display_.mention(line);
}

void Progress::warn_if_never_saved(const TrialRecord& trial) {
  constexpr int kReportsBeforeWarning = 3;
  if (!trial.checkpoints.empty() || (trial.iterations < kReportsBeforeWarning && !trial.finished()))
    return;
  warn_once(
      fmt::format("corral has found no whole save of a trial at {}. Until it does, the trial "
                  "cannot be paused or "
                  "cloned, and starts over after a failure or an interrupt. See that the script "
                  "saves there, closes "
                  "its files, and trains between its reports",
                  study_.checkpoint.path));
}

void Progress::fell_back(const TrialRecord& trial, const std::string& why) {
  if (trial.finished() || trial.state == TrialState::running) {
    warn(why, trial.id);  // It may never need a checkpoint again.
  } else if (trial.checkpoints.empty()) {
    warn(why + "; there is none before it, so the trial starts over", trial.id);
  } else {
    warn(fmt::format("{}; going back to iteration {}", why,
                     trial.checkpoints.back().state.iterations),
         trial.id);
  }
}

void Progress::warn(const std::string& warning, std::optional<int> trial) {
  if (!trial) {
    warn_once(warning);
    return;
  }
  if (listener_.warning) listener_.warning(warning);
  display_.print(fmt::format("warning: trial {}: {}\n", *trial, warning));
}

void Progress::ended() {
  if (!packing_.empty()) display_.print("pack: auto allowed " + plan_.packing().summary() + "\n");
  if (plan_.state() != StudyState::finished && plan_.state() != StudyState::died)
    display_.print(how_it_ended(plan_.state(), folder_.location()) + "\n");
}

void Progress::winding_up(StudyState why) {
  if (why == StudyState::interrupted && listener_.interrupted) listener_.interrupted();
  if (why == StudyState::gave_up) {
    const bool has_failures =
        std::ranges::count(plan_.trials(), TrialState::failed, &TrialRecord::state) > 0;
    display_.say(
        fmt::format("giving up: the first {} {}, before any report "
                    "(give_up_after: 0 turns this off)",
                    count_of(std::int64_t{study_.give_up_after} * study_.repeats, "trial"),
                    has_failures ? "failed in the same way" : "ended"));
    return;
  }
  const char* consequence = "trials checkpoint at their next report, and stop";
  if (plan_.abilities().saves_itself())
    consequence = "trials are stopped after their next whole save";
  if (!plan_.abilities().checkpoints)
    consequence = "trials are sent SIGTERM, and a resume starts their commands again";
  if (why == StudyState::died) {
    display_.say(fmt::format("the study cannot go on: {}", consequence));
    return;
  }
  if (cause_ == event::WindUp::Cause::job_warning) {
    display_.say(fmt::format("{}: {}", kJobWarning, consequence));
    return;
  }
  const bool by_signal = why == StudyState::interrupted && cause_ == event::WindUp::Cause::signal;
  const char* const cause = by_signal ? "interrupted" : "asked to stop";
  display_.say(
      fmt::format("{}: {}. Ctrl-C {} kills them at once",
                  why == StudyState::timed_out ? "the study's time limit is reached" : cause,
                  consequence, by_signal ? "again" : "twice"));
}

void Progress::refresh() {
  if (const auto why = plan_.winding_up(); why && !std::exchange(winding_up_, true))
    winding_up(*why);
  if (!winding_up_ && !unsaid_wait_.second.empty() &&
      Clock::now() - waiting_since_ > kWaitWorthSaying)
    say_wait();
  if (std::string packing = plan_.packing().summary(); packing != packing_)
    display_.mention("pack: auto allows " + (packing_ = std::move(packing)));
  display_.refresh();
}

void Progress::exploited(const Exploit& exploit) {
  std::vector<std::string> changes;
  for (const std::string& key : changed_keys(exploit.donor.state.config, exploit.config)) {
    changes.push_back(fmt::format("{} {} -> {}", key,
                                  exploit.donor.state.config.get(key, Value()).to_string(),
                                  exploit.config.get(key, Value()).to_string()));
  }
  if (exploit.trial == exploit.donor.checkpoint.trial) {
    display_.mention(fmt::format("trial {} changes its config at iteration {}: {}", exploit.trial,
                                 exploit.iteration, join(changes)));
    return;
  }
  display_.mention(fmt::format(
      "trial {} cloned trial {}, {} (exploit at iteration {}, {})", exploit.trial,
      exploit.donor.checkpoint.trial, changes.empty() ? "config unchanged" : join(changes),
      exploit.donor.checkpoint.iteration, score_in(exploit.donor.state.metrics, study_.metric)));
}

/// An error is shown whole the first time that one of its kind comes.
void Progress::exited(const TrialRecord& trial, const event::Exited& exit) {
  recalled_.erase(trial.id);
  if (exit.failure && asked_to_stop_.contains(trial.id) && trial.iterations > 0 &&
      trial.current_checkpoint() == nullptr) {
    const std::string latest = trial.checkpoints.empty()
                                   ? ""
                                   : fmt::format("; its latest checkpoint is of iteration {}",
                                                 trial.checkpoints.back().checkpoint.iteration);
    warn("it ended before it could save: " + gist_of(exit.failure->message) + latest, trial.id);
  }
  if (trial.closing_as.value_or(trial.state) == TrialState::completed) completed(trial);
  if (!trial.failure || trial.state == TrialState::paused) {
    display_.mention(fmt::format("trial {} {} at iteration {}: {}", trial.id,
                                 to_string(trial.closing_as.value_or(trial.state)),
                                 trial.iterations, score_in(trial.metrics, study_.metric)));
    return;
  }
  const std::string& error = trial.failure->message;
  const Failure::Kind kind = trial.failure->kind;
  if (!trial.finished() && kind != Failure::Kind::ordinary) {
    display_.mention(fmt::format("trial {} will run again{}, at no cost to its retries: {}",
                                 trial.id, kind == Failure::Kind::out_of_memory ? " alone" : "",
                                 gist_of(error)));
    return;
  }
  const std::string lead =
      fmt::format("trial {} failed{}: ", trial.id, trial.finished() ? "" : ", and will run again");
  if (failures_shown_.insert(failure_pattern(error, trial.config)).second) {
    display_.say(lead + error);
  } else {
    display_.mention(lead + gist_of(error));
  }
}

void Progress::warn_once(const std::string& warning) {
  if (!warned_.insert(warning).second) return;
  if (listener_.warning) listener_.warning(warning);
  display_.print("warning: " + warning + "\n");
}

}  // namespace corral::detail
