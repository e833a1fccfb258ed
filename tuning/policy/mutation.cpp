#include "tuning/policy/mutation.h"

#include <algorithm>
#include <cmath>

namespace corral::detail {
namespace {

Value scale_by_steps(const Domain& domain, double low, double step, double number, double factor) {
  const double before = std::round((number - low) / step);
  double after = std::round(((number * factor) - low) / step);
  if (after == before && factor != 1) after += (factor > 1) == (number >= 0) ? 1 : -1;
  const auto last = static_cast<double>(count_values(domain).value_or(1) - 1);
  return nth_value(domain, static_cast<std::uint64_t>(std::clamp(after, 0.0, last)));
}

std::optional<Value> neighbour_in(const Choice& choice, const Value& value, double factor) {
  const std::optional<std::size_t> index = index_in(choice, value);
  if (!index) return std::nullopt;
  const std::ptrdiff_t last = std::ssize(choice.values) - 1;
  const auto at = static_cast<std::ptrdiff_t>(*index);
  const bool up = at == 0 || (at < last && factor > 1);
  return choice.values[std::min(up ? at + 1 : at - 1, last)];
}

Domain unbounded_like(const Value& constant) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 53U;
  const auto* whole = constant.get_if<std::int64_t>();
  if (whole == nullptr) return Uniform{-1e300, 1e300};
  return *whole > 0 ? IntRange{1, kLargest} : IntRange{-kLargest, -1};
}

}  // namespace

std::optional<Value> perturb(const Domain& domain, const Value& value, double factor) {
  if (const auto* choice = std::get_if<Choice>(&domain))
    return neighbour_in(*choice, value, factor);
  const std::optional<double> number = number_in(value);
  if (!number || !std::isfinite(*number)) return std::nullopt;
  if (const auto* constant = std::get_if<Value>(&domain)) {
    // `initial` may have given a float in place of a constant that is an integer.
    const bool is_float = value.get_if<double>() != nullptr;
    return perturb(unbounded_like(is_float ? value : *constant), value, factor);
  }
  if (const auto* range = std::get_if<IntRange>(&domain))
    return scale_by_steps(domain, static_cast<double>(range->low), static_cast<double>(range->step),
                          *number, factor);
  if (const auto* range = std::get_if<LogUniform>(&domain))
    return std::clamp(*number * factor, range->low, range->high);
  const auto& range = std::get<Uniform>(domain);
  if (range.step > 0) return scale_by_steps(domain, range.low, range.step, *number, factor);
  return std::clamp(*number * factor, range.low, range.high);
}

}  // namespace corral::detail
