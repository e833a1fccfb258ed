#include "tuning/plan/early_failures.h"

#include <algorithm>
#include <cctype>

#include "runtime/text.h"

namespace corral::detail {

std::string failure_pattern(const std::string& message, const Config& config) {
  const std::vector<std::string_view> lines = split(trim(message), '\n');
  std::string text = lower_case(std::string(lines.front()).append(" ").append(lines.back()));
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0; }, ' ');
  std::string values;
  for (const auto& entry : config.flattened()) values += lower_case(entry.second.to_string()) + " ";
  std::ranges::replace_if(
      values, [](unsigned char letter) { return std::isalnum(letter) == 0; }, ' ');
  const std::vector<std::string_view> own = split_words(values);
  std::string way;
  for (const std::string_view word : split_words(text)) {
    if (word.find_first_of("0123456789") == std::string_view::npos &&
        std::ranges::count(own, word) == 0)
      way += word;
  }
  return way;
}

void EarlyFailures::started(int trial) {
  if (first_.size() < enough_) first_.insert(trial);
}

bool EarlyFailures::failed(const TrialRecord& trial, const std::string& message) {
  if (!possible_ || !first_.contains(trial.id)) return false;
  if (failed_.empty()) way_ = failure_pattern(message, trial.config);
  failed_.insert(trial.id);
  possible_ = way_ == failure_pattern(message, trial.config);
  return possible_ && failed_.size() == enough_;
}

}  // namespace corral::detail
