#include "app/check/check.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "app/check/explanations.h"
#include "app/check/mutations.h"
#include "app/check/trial_runs.h"
#include "runtime/text.h"
#include "study/interrupt.h"
#include "study/kinds/trial_kind.h"
#include "study/spec/validation.h"

namespace corral::detail {
namespace {

/// A difference counts if it is this many times the widest gap between unbroken runs.
constexpr double kNoiseMargin = 3;

/// A parameter changed from the start has longer to act than a mutation. So in a noisy trial it
/// must stand out this far before a clone is blamed for showing nothing.
constexpr double kClearMargin = 30;

/// Two runs may lie close by chance, so a noisy trial gets this many before it is blamed.
constexpr int kMostUnbrokenRuns = 5;

/// One check, from the first run to the last. It writes what it finds to `result`.
class StudyCheck {
 public:
  StudyCheck(const Study& study, const CheckOptions& options, TrialRuns& runs, CheckResult& result)
      : study_(study), options_(options), runs_(runs), result_(result) {}

  void run() {
    if (!run_unbroken() || !run_unbroken() || !can_be_compared()) return;
    result_.restored_after = result_.iterations / 2;
    // A trial that is not restored faithfully is not cloned faithfully either.
    if (check_restore()) check_clones();
    result_.noise = baseline_.noise(after());
    if (const auto noise = result_.noise.find(study_.metric); noise != result_.noise.end())
      result_.warnings.push_back(explain_noise(study_.metric, kNoiseMargin * noise->second));
  }

 private:
  using Kind = CheckProblem::Kind;
  using Outcome = CheckedMutation::Outcome;

  bool is_command() const { return !study_.command.empty(); }
  std::int64_t after() const { return result_.restored_after; }

  /// Adds a run to the baseline. False if it failed.
  bool run_unbroken() {
    runs_.announce(unbroken_runs_ == 0 ? "Running unbroken" : "Running unbroken again");
    TrialRun run = runs_.unbroken(result_.config);
    if (run.error) {
      result_.problems.push_back({Kind::unbroken, "The trial fails even unbroken: " + *run.error});
      return false;
    }
    const std::int64_t length = std::ssize(run.curve);
    if (unbroken_runs_++ == 0) result_.iterations = length;
    length_varies_ = length_varies_ || length != result_.iterations;
    result_.iterations = std::min(result_.iterations, length);
    baseline_.add(std::move(run.curve));
    return true;
  }

  bool can_be_compared() {
    if (result_.iterations == 1) {
      result_.warnings.emplace_back(
          "the trial ends at its first report, so it is never restored in the middle, and nothing "
          "was compared; if it is long, report more often");
      return false;
    }
    std::vector<std::string> finite;
    for (std::int64_t i = result_.iterations / 2; i < result_.iterations; ++i) {
      for (const auto& [name, value] : baseline_.first()[i]) {
        if (std::isfinite(value)) finite.push_back(name);
      }
    }
    if (finite.empty()) {
      result_.problems.push_back({Kind::unbroken, explain_no_numbers(result_.iterations)});
      return false;
    }
    if (std::ranges::count(finite, study_.metric) == 0) {
      result_.warnings.push_back(fmt::format(
          "the study's metric, {}, is missing or not finite after the restore, so the check rests "
          "on the other metrics; try more --iterations, or another config",
          study_.metric));
    }
    return true;
  }

  /// A metric that varies by itself may be a time or an amount of memory, which a restore changes
  /// and training does not. So of those that vary, only the study's own is evidence.
  bool is_evidence(const std::string& metric) const {
    return metric == study_.metric || !baseline_.noise(after()).contains(metric);
  }

  std::vector<Difference> differences_from_baseline(const Curve& curve) const {
    return baseline_.differences(baseline_.first(), curve, after(), kNoiseMargin,
                                 options_.tolerance);
  }

  /// The earliest difference that is evidence. Within an iteration, a metric that has started over
  /// says most about the cause, and then the study's own.
  std::optional<Difference> first_fault(const Curve& curve) const {
    std::vector<Difference> faults = differences_from_baseline(curve);
    std::erase_if(faults, [&](const Difference& found) { return !is_evidence(found.metric); });
    if (faults.empty()) return std::nullopt;
    return std::ranges::min(faults, {}, [&](const Difference& fault) {
      return std::tuple(fault.iteration, !starts_over(fault, baseline_.first(), after()),
                        fault.metric != study_.metric);
    });
  }

  /// Whether the run, which was restored with an unchanged config, went as the unbroken ones did.
  bool is_faithful(const TrialRun& run, Kind kind) {
    const std::string how = fmt::format(
        "{} after iteration {}",
        kind == Kind::restore ? "Restored" : "Cloned with an unchanged config", after());
    if (run.error) {
      result_.problems.push_back({kind, explain_failure(how, *run.error)});
      return false;
    }
    // Up to the restore, it is one more unbroken run.
    baseline_.add(
        {run.curve.begin(), run.curve.begin() + std::min(after(), std::ssize(run.curve))});
    while (first_fault(run.curve) && !baseline_.noise(after()).empty() &&
           unbroken_runs_ < kMostUnbrokenRuns) {
      if (!run_unbroken()) return false;
    }
    if (const std::optional<Difference> fault = first_fault(run.curve)) {
      const bool saves_nothing = kind == Kind::restore && !run.saved_state;
      result_.problems.push_back(
          {kind,
           is_command()
               ? explain_command_difference(how, *fault, baseline_.first(), after())
               : explain_difference(how, *fault, baseline_.first(), after(), saves_nothing),
           fault->iteration, fault->metric});
      return false;
    }
    const std::int64_t length = std::ssize(run.curve);
    if (length != result_.iterations && !length_varies_) {
      result_.problems.push_back({kind,
                                  explain_length(how, length, result_.iterations, is_command()),
                                  std::min(length, result_.iterations) + 1});
      return false;
    }
    return true;
  }

  bool check_restore() {
    runs_.announce(fmt::format("Restoring into fresh processes after iteration {}", after()));
    const TrialRun run = runs_.restored(result_.config, after());
    if (is_command() && !run.saved_state && !run.error) {
      result_.problems.push_back({Kind::restore, explain_no_save(study_.checkpoint.path, after())});
      return false;
    }
    if (!is_faithful(run, Kind::restore)) return false;
    if (!run.saved_state) {
      result_.warnings.emplace_back(
          "the trial saves no state, so after a failure or an interrupt it may start over");
    }
    std::vector<std::string> named;
    for (const Difference& difference : differences_from_baseline(run.curve)) {
      if (std::ranges::count(named, difference.metric) > 0) continue;
      named.push_back(difference.metric);
      result_.warnings.push_back(explain_doubt(difference));
    }
    return true;
  }

  void check_clones() {
    const auto* pbt = std::get_if<Pbt>(&study_.policy);
    if (pbt == nullptr) return;
    runs_.announce("Cloning with an unchanged config");
    const TrialRun unchanged = runs_.cloned(result_.config, after(), result_.config);
    if (!is_faithful(unchanged, Kind::clone)) return;
    for (const std::string& name : mutated_parameters(*pbt, study_.space)) {
      if (const auto mutated = with_distant_value(result_.config, name, *pbt, study_.space)) {
        CheckedMutation mutation{name, result_.config.get<Value>(name), mutated->get<Value>(name)};
        mutation.outcome = try_mutation(mutation, *mutated, unchanged.curve);
        result_.mutations.push_back(std::move(mutation));
      } else if (!result_.config.contains(name)) {
        result_.warnings.push_back(fmt::format(
            "{} was not mutated, since this config does not have it; to check it, put a config "
            "that does first in 'initial'",
            name));
      }
    }
  }

  Outcome try_mutation(const CheckedMutation& mutation, const Config& mutated,
                       const Curve& unchanged) {
    const auto blame = [&](std::string message) {
      result_.problems.push_back(
          {.kind = Kind::mutation, .message = std::move(message), .parameter = mutation.parameter});
    };
    runs_.announce("Cloning with " + change_in(mutation));
    const TrialRun clone = runs_.cloned(result_.config, after(), mutated);
    if (clone.error && clone.out_of_memory) {
      result_.warnings.push_back(
          fmt::format("a clone with {} ran out of GPU memory", change_in(mutation)));
      return Outcome::unknown;
    }
    if (clone.error) {
      blame(explain_failed_clone(mutation, *clone.error));
      return Outcome::failed;
    }
    if (shows_effect(mutation, unchanged, clone.curve, kNoiseMargin)) return Outcome::applied;

    if (has_converged(unchanged)) {
      result_.warnings.push_back(explain_converged(mutation, study_.metric));
      return Outcome::unknown;
    }

    // Either the clone has lost the value, or the value does nothing this early.
    runs_.announce(fmt::format("Running from the start with {}={}", mutation.parameter,
                               mutation.to.to_string()));
    const TrialRun fresh = runs_.unbroken(mutated);
    if (fresh.error || shows_effect(mutation, baseline_.first(), fresh.curve, kClearMargin)) {
      blame(explain_ignored(mutation, is_command()));
      return Outcome::ignored;
    }
    result_.warnings.push_back(explain_unknown(mutation, result_.iterations));
    return Outcome::unknown;
  }

  /// Whether the study's metric has moved before the restore, and stands still from then on.
  bool has_converged(const Curve& curve) const {
    const std::optional<double> settled = reported_at(curve, after(), study_.metric);
    for (std::int64_t iteration = after(); iteration <= std::ssize(curve); ++iteration) {
      if (reported_at(curve, iteration, study_.metric) != settled) return false;
    }
    return reported_at(curve, 1, study_.metric) != settled;
  }

  bool shows_effect(const CheckedMutation& mutation, const Curve& without, const Curve& with,
                    double margin) const {
    // A trial that reports its config as a metric has not thereby trained with it.
    const auto is_echo = [&](const Difference& difference) {
      return difference.metric != study_.metric && difference.found == number_in(mutation.to) &&
             difference.expected == number_in(mutation.from);
    };
    if (without.size() != with.size() && !length_varies_) return true;
    return std::ranges::any_of(baseline_.differences(without, with, after(), margin, 0),
                               [&](const Difference& difference) {
                                 return is_evidence(difference.metric) && !is_echo(difference);
                               });
  }

  const Study& study_;
  const CheckOptions& options_;
  TrialRuns& runs_;
  CheckResult& result_;
  Baseline baseline_;
  int unbroken_runs_ = 0;
  bool length_varies_ = false;  ///< The unbroken runs have not all ended at the same iteration.
};

void require_checkable(const Study& study, const CheckOptions& options) {
  if (!abilities_of(study).checkpoints) {
    throw InvalidInput(
        "corral cannot checkpoint a command that has no checkpoint.path, so there is no restore to "
        "check; say where the command saves");
  }
  if (options.iterations < 2)
    throw InvalidInput("iterations must be 2 or more, so that a restore can come between them");
  if (!std::isfinite(options.tolerance) || options.tolerance < 0)
    throw InvalidInput("tolerance must be 0 or more, as in 0.001 for a tenth of a percent");
}

}  // namespace

CheckResult check_study(const Study& study, const CheckOptions& options) {
  require_checkable(study, options);
  validate(study);
  const std::optional<Config> config = make_config_source(study).ask(0);
  if (!config) throw InvalidKey("search", "it gives no config to check; name one in 'initial'");

  const Interrupt interrupt;
  CheckResult result{.config = *config};
  try {
    TrialRuns runs(study, options.iterations, options.cluster, options.quiet);
    StudyCheck(study, options, runs, result).run();
    result.warnings.insert(result.warnings.begin(), runs.warnings().begin(), runs.warnings().end());
  } catch (const Interrupted&) {
    result.interrupted = true;
  }
  // The signal may have reached the ranks first, whose deaths then looked like a fault.
  result.interrupted = result.interrupted || Interrupt::count() > 0;
  if (result.interrupted) result.problems.clear();
  return result;
}

}  // namespace corral::detail
