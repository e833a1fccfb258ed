#include "app/check/explanations.h"

#include <cmath>

#include <fmt/core.h>

namespace corral::detail {
namespace {

/// "loss is 0.52 at iteration 4, and 0.31 unbroken", with enough digits to tell the two apart.
std::string both_readings(const Difference& difference) {
  constexpr int kAllDigits = 17;
  int digits = 6;
  const auto shown = [&](std::optional<double> value) {
    return value ? fmt::format("{:.{}g}", *value, digits) : "missing";
  };
  while (digits < kAllDigits && shown(difference.found) == shown(difference.expected)) ++digits;
  return fmt::format("{} is {} at iteration {}, and {} unbroken", difference.metric,
                     shown(difference.found), difference.iteration, shown(difference.expected));
}

std::string likely_cause(const Difference& difference, const Curve& unbroken, std::int64_t after) {
  if (starts_over(difference, unbroken, after)) {
    return fmt::format(
        "That is its value at iteration {}, so what it comes from has started over. track() that "
        "counter or model, and start the loop at the trial's iteration.",
        difference.iteration - after);
  }
  if (difference.iteration > after + 1) {
    return "It was right at first, so the weights are probably restored, and something that "
           "steers them is not. track() the optimizer, the scheduler and any counter too.";
  }
  return "Something that the trial carries from one iteration to the next is not in its "
         "checkpoint. track() the model, the optimizer, the scheduler, and any counter, random "
         "generator or position in the data.";
}

}  // namespace

bool starts_over(const Difference& difference, const Curve& unbroken, std::int64_t after) {
  return difference.found &&
         difference.found == reported_at(unbroken, difference.iteration - after, difference.metric);
}

std::string change_in(const CheckedMutation& mutation) {
  return fmt::format("{} {} -> {}", mutation.parameter, mutation.from.to_string(),
                     mutation.to.to_string());
}

std::string explain_no_numbers(std::int64_t iterations) {
  if (iterations == 0) return "The trial ends without a report. Have it report each iteration.";
  return fmt::format(
      "The trial reports no finite number after iteration {}, so there is nothing to compare.\nIf "
      "this config diverges, put a better one first in 'initial', or fix a parameter, as in --set "
      "space.lr=0.001.",
      iterations / 2);
}

std::string explain_failure(const std::string& how, const std::string& error) {
  return fmt::format("{}, the trial fails, which it does not unbroken: {}", how, error);
}

std::string explain_difference(const std::string& how, const Difference& difference,
                               const Curve& unbroken, std::int64_t after, bool saves_nothing) {
  return fmt::format("{}, {}.\n{}", how, both_readings(difference),
                     saves_nothing
                         ? "The trial saves no state, so it cannot go on from where it was. "
                           "track() all that it carries from one iteration to the next."
                         : likely_cause(difference, unbroken, after));
}

std::string explain_command_difference(const std::string& how, const Difference& difference,
                                       const Curve& unbroken, std::int64_t after) {
  return fmt::format(
      "{}, {}.\n{}", how, both_readings(difference),
      starts_over(difference, unbroken, after)
          ? "The script seems to have started over. Give checkpoint.resume_args the words that "
            "make it "
            "load its save."
          : "The script's save lacks something, such as the optimizer, a random generator or the "
            "position in the data. If it first reports again the step that it has restored, report "
            "that step and name it as the study's unit.");
}

std::string explain_no_save(const std::string& path, std::int64_t iteration) {
  return fmt::format(
      "The command has left no whole save at {} at iteration {}.\nSee that it saves there. If it "
      "saves "
      "only every Nth report, check with --iterations set to twice N.",
      path, iteration);
}

std::string explain_length(const std::string& how, std::int64_t found, std::int64_t expected,
                           bool is_command) {
  return fmt::format(
      "{}, the trial runs to iteration {}, and to {} unbroken.\n{}", how, found, expected,
      is_command
          ? "Have the script save its place in its loop, and go on from there."
          : "Start its loop at the trial's iteration, and track() any counter that ends it.");
}

std::string explain_failed_clone(const CheckedMutation& mutation, const std::string& error) {
  return fmt::format(
      "A clone with {} fails: {}\nIf {} shapes the model, a clone cannot change it. List only the "
      "other parameters in policy.pbt.mutate.",
      change_in(mutation), error, mutation.parameter);
}

std::string explain_ignored(const CheckedMutation& mutation, bool is_command) {
  return fmt::format(
      "Mutating {} has no effect on a clone, though it changes a trial that starts with "
      "it.\nProbably the restored state overwrites it. {}. If it matters only at the start, list "
      "only "
      "the other parameters in policy.pbt.mutate.",
      change_in(mutation),
      is_command ? fmt::format("Have the script set {} from its arguments after it has loaded its "
                               "save, in the optimizer and the scheduler too",
                               mutation.parameter)
                 : fmt::format("Take {} from the config after track(), and do not track it",
                               mutation.parameter));
}

std::string explain_noise(const std::string& metric, double allowed) {
  if (!std::isfinite(allowed)) {
    return fmt::format("{} is finite in only some unbroken runs, so it cannot show a fault",
                       metric);
  }
  return fmt::format(
      "the trial is not deterministic, so a fault that moves {} by less than {:.3g} goes unseen; "
      "for a sharper check, seed all generators from the trial's seed and use deterministic "
      "kernels",
      metric, allowed);
}

std::string explain_doubt(const Difference& difference) {
  return fmt::format(
      "after the restore, {}. It also varies between unbroken runs, as a time would, so this does "
      "not fail the check",
      both_readings(difference));
}

std::string explain_converged(const CheckedMutation& mutation, const std::string& metric) {
  return fmt::format(
      "mutating {} has no effect, but {} has stopped moving by then, so it is not known whether a "
      "clone uses it; report a finer metric too, or try fewer --iterations",
      change_in(mutation), metric);
}

std::string explain_unknown(const CheckedMutation& mutation, std::int64_t iterations) {
  return fmt::format(
      "mutating {} has no clear effect in {} iterations, even on a trial that starts with it, so "
      "it is not known whether a clone uses it; see that the trial reads it, or try more "
      "--iterations",
      change_in(mutation), iterations);
}

}  // namespace corral::detail
