#include "app/import/wandb_parameters.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include <fmt/core.h>

namespace corral::detail {
namespace {

/// A distribution that a space has no form for becomes a choice of this many of its quantiles.
constexpr int kQuantiles = 201;

using Quantile = std::function<double(double)>;

double normal_quantile(double share) {
  double low = -8;
  double high = 8;
  while (high - low > 1e-12) {
    const double middle = (low + high) / 2;
    (std::erfc(-middle / std::numbers::sqrt2) / 2 < share ? low : high) = middle;
  }
  return std::round(low * 1e9) / 1e9;
}

/// Drops the noise that exp() and multiplication leave in the last digits.
double tidied(double number) { return std::stod(fmt::format("{:.12g}", number)); }

bool is_integer(const Setting& number) { return number.value().get_if<std::int64_t>() != nullptr; }

Value form_of(const std::string& kind, Value low, Value high) {
  return Value::Map{{kind, Value::List{std::move(low), std::move(high)}}};
}

class SweepParameter {
 public:
  explicit SweepParameter(const Setting& given) : given_(given) {}

  Value form() const {
    for (const char* key : {"probabilities", "a", "b"}) {
      if (const Setting* found = given_.find(key))
        found->fail("corral cannot weight values like this; give plain values, or min and max");
    }
    const auto& entries = given_.entries(
        {"value", "values", "distribution", "min", "max", "mu", "sigma", "q", "parameters"});
    if (const Setting* nested = given_.find("parameters"))
      return Value::Map{{"group", space_of_sweep(*nested)}};
    if (const auto value = std::ranges::find(entries, "value", &Setting::name);
        value != entries.end())
      return Value::Map{{"const", value->value()}};
    if (const Setting* values = given_.find("values"))
      return Value::Map{{"choice", values->value()}};

    const std::string name = distribution();
    if (name.starts_with("q_")) return quantised(name.substr(2));
    if (const Setting* step = given_.find("q"))
      step->fail("only a distribution whose name begins with q_ has a q");
    if (name == "int_uniform") return form_of("int", key("min").integer(), key("max").integer());
    if (name.ends_with("normal")) return quantiles_of(name, 0, /*as_integers=*/false);
    const auto [low, high] = bounds(name);
    return form_of(name == "uniform" ? "uniform" : "loguniform", low, high);
  }

 private:
  const Setting& key(const std::string& name) const {
    const Setting* found = given_.find(name);
    if (found == nullptr)
      given_.fail("it has no " + name + "; give value, values, or both min and max");
    return *found;
  }

  double number_or(std::string_view name, double otherwise) const {
    const Setting* found = given_.find(name);
    return found == nullptr ? otherwise : found->number();
  }

  std::string distribution() const {
    const Setting* name = given_.find("distribution");
    if (name == nullptr)
      return is_integer(key("min")) && is_integer(key("max")) ? "int_uniform" : "uniform";
    return name->one_of({"int_uniform", "uniform", "q_uniform", "log_uniform", "log_uniform_values",
                         "q_log_uniform", "q_log_uniform_values", "inv_log_uniform",
                         "inv_log_uniform_values", "normal", "q_normal", "log_normal",
                         "q_log_normal"});
  }

  /// The least and greatest values. Without "_values" in its name, a logarithmic one has exponents.
  std::pair<double, double> bounds(const std::string& name) const {
    const double low = key("min").number();
    const double high = key("max").number();
    if (low > high) key("min").fail("it is above max; swap the two");
    if (name.ends_with("_values") && low <= 0) key("min").fail("it must be above 0 on a log scale");
    if (name == "log_uniform") return {std::exp(low), std::exp(high)};
    if (name == "inv_log_uniform") return {std::exp(-high), std::exp(-low)};
    return {low, high};
  }

  Value quantised(const std::string& name) const {
    const double step = number_or("q", 1);
    if (step <= 0) key("q").fail("it must be above 0");
    const bool as_integers = given_.find("q") == nullptr || is_integer(key("q"));
    const bool is_log_of_integers = name.starts_with("log_uniform") && as_integers && step == 1;
    if (name != "uniform" && !is_log_of_integers) return quantiles_of(name, step, as_integers);

    const auto [low, high] = bounds(name);
    const auto rounded = [&](double number) { return multiple(number, step, as_integers); };
    if (is_log_of_integers) return form_of("logint", rounded(std::max(low, 1.0)), rounded(high));
    return Value::Map{{as_integers ? "int" : "uniform", Value::List{rounded(low), rounded(high)}},
                      {"step", rounded(step)}};
  }

  Quantile quantile_function(const std::string& name) const {
    if (name.ends_with("normal")) {
      const double sigma = number_or("sigma", 1);
      if (sigma <= 0) key("sigma").fail("it must be above 0");
      return [mu = number_or("mu", 0), sigma, is_log = name != "normal"](double share) {
        const double inside = ((share * (kQuantiles - 1)) + 0.5) / kQuantiles;
        const double drawn = mu + (sigma * normal_quantile(inside));
        return is_log ? std::exp(drawn) : drawn;
      };
    }
    return [ends = bounds(name)](double share) {
      return ends.first * std::pow(ends.second / ends.first, share);
    };
  }

  Value quantiles_of(const std::string& name, double step, bool as_integers) const {
    const Quantile quantile = quantile_function(name);
    Value::List values;
    for (int index = 0; index < kQuantiles; ++index) {
      const double drawn = quantile(index / (kQuantiles - 1.0));
      Value value = step > 0 ? multiple(drawn, step, as_integers) : Value(checked(drawn));
      if (values.empty() || values.back() != value) values.push_back(std::move(value));
    }
    return Value::Map{{"choice", values}};
  }

  Value multiple(double number, double step, bool as_integer) const {
    const double nearest = checked(std::nearbyint(number / step) * step);
    return as_integer ? Value(std::llround(nearest)) : Value(nearest);
  }

  double checked(double number) const {
    if (std::abs(number) > 1e12 || (number != 0 && !std::isnormal(number)))
      given_.fail("it would draw values out of range; only a name with _values takes plain bounds");
    return tidied(number);
  }

  const Setting& given_;
};

}  // namespace

Value space_of_sweep(const Setting& parameters) {
  Value::Map space;
  for (const Setting& parameter : parameters.entries())
    space[parameter.name()] = SweepParameter(parameter).form();
  return space;
}

}  // namespace corral::detail
