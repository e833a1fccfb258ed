#include "tuning/search/domain.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/overloaded.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr double kMostExact = 0x1p53;

template <class Number>
void validate_bounds(Number low, Number high) {
  constexpr double kLargest = std::is_integral_v<Number> ? kMostExact : 1e300;
  const auto usable = [](Number end) { return std::abs(static_cast<double>(end)) <= kLargest; };
  if (!usable(low) || !usable(high))
    throw InvalidInput(fmt::format("both ends must lie between -{0:g} and {0:g}", kLargest));
  if (low > high)
    throw InvalidInput(fmt::format("the bounds are reversed; write [{}, {}]", high, low));
}

void require(bool holds, const char* problem) {
  if (!holds) throw InvalidInput(problem);
}

/// A numeric domain as an interval of the real line. In a domain with steps, each value owns the
/// cell of one step's width around it.
struct Scale {
  double low;
  double high;
  bool log;

  double at(double position) const {
    return log ? std::exp(std::lerp(std::log(low), std::log(high), position))
               : std::lerp(low, high, position);
  }

  double position_of(double number) const {
    if (low == high) return number == low ? 0.5 : HUGE_VAL;
    if (!log) return (number - low) / (high - low);
    return number > 0 ? (std::log(number) - std::log(low)) / (std::log(high) - std::log(low))
                      : -HUGE_VAL;
  }
};

Scale cells_of(const Domain& domain, double low, double step, bool log) {
  const auto count = static_cast<double>(count_values(domain).value_or(1));
  return {low - (step / 2), low + ((count - 0.5) * step), log};
}

std::optional<Scale> scale_of(const Domain& domain) {
  if (const auto* range = std::get_if<LogUniform>(&domain))
    return Scale{range->low, range->high, true};
  if (const auto* range = std::get_if<IntRange>(&domain))
    return cells_of(domain, static_cast<double>(range->low), static_cast<double>(range->step),
                    range->log);
  const auto* range = std::get_if<Uniform>(&domain);
  if (range == nullptr) return std::nullopt;
  return range->step > 0 ? cells_of(domain, range->low, range->step, false)
                         : Scale{range->low, range->high, false};
}

/// Rounds away floating-point error, so that the third step of 0.1 is exactly 0.3.
double tidy(double number, double step) {
  const int decimals = std::clamp(9 - static_cast<int>(std::floor(std::log10(step))), 0, 330);
  return parse_number<double>(fmt::format("{:.{}f}", number, decimals)).value_or(number) + 0.0;
}

}  // namespace

void validate(const Domain& domain) {
  constexpr const char* kLogOfZero =
      "a log range cannot reach 0; start it at a small number such as 1e-6, or use uniform";
  std::visit(Overloaded{
                 [](const Value&) {},
                 [](const Uniform& range) {
                   validate_bounds(range.low, range.high);
                   require(range.step == 0 || (range.step <= 1e300 && range.step > 0 &&
                                               (range.high - range.low) / range.step < kMostExact),
                           "the step must be above 0, and not vanish beside the range");
                 },
                 [&](const LogUniform& range) {
                   validate_bounds(range.low, range.high);
                   require(range.low > 0, kLogOfZero);
                 },
                 [](const IntRange& range) {
                   validate_bounds(range.low, range.high);
                   require(range.step >= 1, "the step must be 1 or more");
                   require(!range.log || range.low > 0,
                           "a log range cannot reach 0; start it at 1");
                   require(!range.log || range.step == 1,
                           "a log range has no step; for powers of 2, list them in a choice");
                 },
                 [](const Choice& choice) {
                   require(!choice.values.empty(), "a choice needs at least one value");
                 },
             },
             domain);
}

std::optional<std::uint64_t> count_values(const Domain& domain) {
  using Count = std::optional<std::uint64_t>;
  return std::visit(
      Overloaded{
          [](const Value&) { return Count(1); },
          [](const Uniform& range) {
            constexpr double kRoundingError = 1e-9;
            if (range.step == 0) return range.low == range.high ? Count(1) : std::nullopt;
            return Count(static_cast<std::uint64_t>(((range.high - range.low) / range.step) +
                                                    kRoundingError) +
                         1);
          },
          [](const LogUniform& range) { return range.low == range.high ? Count(1) : std::nullopt; },
          [](const IntRange& range) { return Count(((range.high - range.low) / range.step) + 1); },
          [](const Choice& choice) { return Count(choice.values.size()); },
      },
      domain);
}

Value nth_value(const Domain& domain, std::uint64_t index) {
  return std::visit(
      Overloaded{
          [](const Value& constant) { return constant; },
          [&](const Uniform& range) {
            if (index == 0) return Value(range.low);
            return Value(
                std::min(range.high,
                         tidy(range.low + (static_cast<double>(index) * range.step), range.step)));
          },
          [](const LogUniform& range) { return Value(range.low); },
          [&](const IntRange& range) {
            return Value(range.low + (static_cast<std::int64_t>(index) * range.step));
          },
          [&](const Choice& choice) { return choice.values.at(index); },
      },
      domain);
}

Value value_at(const Domain& domain, double position) {
  const std::optional<Scale> scale = scale_of(domain);
  const std::optional<std::uint64_t> count = count_values(domain);
  if (scale && !count) return std::clamp(scale->at(position), scale->low, scale->high);
  const double cell = scale && scale->log ? scale->at(position) - scale->low
                                          : position * static_cast<double>(count.value_or(1));
  return nth_value(
      domain, std::min(static_cast<std::uint64_t>(std::max(cell, 0.0)), count.value_or(1) - 1));
}

std::optional<double> position_of(const Domain& domain, const Value& value) {
  if (const std::optional<Scale> scale = scale_of(domain)) {
    const std::optional<double> number = number_in(value);
    return number ? std::optional(scale->position_of(*number)) : std::nullopt;
  }
  const auto* choice = std::get_if<Choice>(&domain);
  if (choice == nullptr)
    return same_value(std::get<Value>(domain), value) ? std::optional(0.5) : std::nullopt;
  const std::optional<std::size_t> index = index_in(*choice, value);
  if (!index) return std::nullopt;
  return (static_cast<double>(*index) + 0.5) / static_cast<double>(choice->values.size());
}

bool lies_in(const Domain& domain, const Value& value) {
  const double position = position_of(domain, value).value_or(-1);
  return position >= 0 && position <= 1;
}

std::optional<double> number_in(const Value& value) {
  if (const auto* whole = value.get_if<std::int64_t>()) return static_cast<double>(*whole);
  if (const auto* number = value.get_if<double>()) return *number;
  return std::nullopt;
}

bool same_value(const Value& one, const Value& other) {
  const bool mixed = one.variant().index() != other.variant().index();
  return mixed ? number_in(one) && number_in(one) == number_in(other) : one == other;
}

std::optional<std::size_t> index_in(const Choice& choice, const Value& value) {
  const std::vector<Value>& values = choice.values;
  auto found = std::ranges::find(values, value);
  if (found == values.end())
    found =
        std::ranges::find_if(values, [&](const Value& each) { return same_value(each, value); });
  if (found == values.end()) return std::nullopt;
  return static_cast<std::size_t>(found - values.begin());
}

}  // namespace corral::detail
