#include "app/check/check_view.h"

#include <array>

#include <fmt/core.h>

#include "app/check/explanations.h"
#include "runtime/json.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

const char* name_of_kind(CheckProblem::Kind kind) {
  constexpr std::array kNames{"unbroken", "restore", "clone", "mutation"};
  return kNames.at(static_cast<std::size_t>(kind));
}

const char* name_of_outcome(CheckedMutation::Outcome outcome) {
  constexpr std::array kNames{"applied", "ignored", "unknown", "failed"};
  return kNames.at(static_cast<std::size_t>(outcome));
}

std::string format_noise(const Metrics& noise) {
  if (noise.empty()) return "Unbroken runs report the same values.\n";
  std::vector<std::string> gaps;
  for (const auto& [metric, gap] : noise) gaps.push_back(fmt::format("{:.3g} in {}", gap, metric));
  return fmt::format("Unbroken runs differ by up to {}.\n", join(gaps));
}

std::string verdict_of_check(const CheckResult& result) {
  if (!result.passed()) return "Failed: " + count_of(std::ssize(result.problems), "problem") + ".";
  if (result.restored_after == 0) return "Passed, with no restore to check.";
  return fmt::format("Passed: restored after iteration {} of {}, the trial trains as if unbroken.",
                     result.restored_after, result.iterations);
}

}  // namespace

std::string format_check(const CheckResult& result) {
  if (result.interrupted) return "Interrupted, so there is no verdict.\n";
  std::string text;
  if (!result.config.entries().empty()) text += "Config: " + result.config.to_string() + "\n";
  if (result.restored_after > 0) text += format_noise(result.noise);
  for (const CheckedMutation& mutation : result.mutations)
    text +=
        fmt::format("Mutation {}: {}\n", change_in(mutation), name_of_outcome(mutation.outcome));
  for (const std::string& warning : result.warnings) text += "warning: " + warning + "\n";
  for (const CheckProblem& problem : result.problems) text += "\n" + problem.message + "\n";
  return printable(text + "\n" + verdict_of_check(result) + "\n");
}

Value check_json(const CheckResult& result) {
  const auto nullable = [](const auto& value) { return value ? Value(*value) : Value(); };
  Value::List mutations;
  for (const CheckedMutation& mutation : result.mutations) {
    mutations.emplace_back(Value::Map{{"parameter", mutation.parameter},
                                      {"from", mutation.from},
                                      {"to", mutation.to},
                                      {"outcome", name_of_outcome(mutation.outcome)}});
  }
  Value::List problems;
  for (const CheckProblem& problem : result.problems) {
    problems.emplace_back(Value::Map{{"kind", name_of_kind(problem.kind)},
                                     {"message", problem.message},
                                     {"iteration", nullable(problem.iteration)},
                                     {"metric", nullable(problem.metric)},
                                     {"parameter", nullable(problem.parameter)}});
  }
  return Value::Map{{"passed", result.passed()},
                    {"interrupted", result.interrupted},
                    {"config", result.config.entries()},
                    {"iterations", result.iterations},
                    {"restored_after", result.restored_after},
                    {"noise", map_of(result.noise)},
                    {"mutations", mutations},
                    {"problems", problems},
                    {"warnings", list_of(result.warnings)}};
}

}  // namespace corral::detail
