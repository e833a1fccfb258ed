#pragma once

#include <cstdint>
#include <string>

#include "app/check/check.h"
#include "app/check/comparison.h"

/// Puts what a check has seen into words, with the likely cause and remedy. `how` begins a
/// sentence, as "Restored after iteration 3" does.

namespace corral::detail {

/// Whether a run that was restored after iteration `after` repeats the first reports of this
/// metric.
bool starts_over(const Difference& difference, const Curve& unbroken, std::int64_t after);

/// "lr 0.01 -> 0.1".
std::string change_in(const CheckedMutation& mutation);

// Problems.
std::string explain_no_numbers(std::int64_t iterations);
std::string explain_failure(const std::string& how, const std::string& error);
std::string explain_difference(const std::string& how, const Difference& difference,
                               const Curve& unbroken, std::int64_t after, bool saves_nothing);
std::string explain_length(const std::string& how, std::int64_t found, std::int64_t expected,
                           bool is_command);
std::string explain_no_save(const std::string& path, std::int64_t iteration);
std::string explain_command_difference(const std::string& how, const Difference& difference,
                                       const Curve& unbroken, std::int64_t after);
std::string explain_failed_clone(const CheckedMutation& mutation, const std::string& error);
std::string explain_ignored(const CheckedMutation& mutation, bool is_command);

// Warnings.
std::string explain_noise(const std::string& metric, double allowed);
std::string explain_doubt(const Difference& difference);
std::string explain_converged(const CheckedMutation& mutation, const std::string& metric);
std::string explain_unknown(const CheckedMutation& mutation, std::int64_t iterations);

}  // namespace corral::detail
