#include "corral/scheduler/early_failures.h"

#include <algorithm>
#include <cctype>

#include "corral/runtime/text.h"

namespace corral::detail {
namespace {

/// The first and the last line, without the words that have a digit: ranks, times, sizes and values
/// differ from trial to trial.
std::string way_of(const std::string& message) {
  const std::vector<std::string_view> lines = split(trim(message), '\n');
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  std::string way;
  for (const std::string_view line : {lines.front(), lines.back()}) {
    for (const std::string_view word : split_words(line)) {
      if (std::ranges::none_of(word, is_digit)) way += word;
    }
  }
  return way;
}

}  // namespace

void EarlyFailures::started(int trial) {
  if (first_.size() < enough_) first_.insert(trial);
}

bool EarlyFailures::failed(int trial, const std::string& message) {
  if (!possible_ || !first_.contains(trial)) return false;
  if (failed_++ == 0) way_ = way_of(message);
  possible_ = way_ == way_of(message);
  return possible_ && failed_ == enough_;
}

}  // namespace corral::detail
