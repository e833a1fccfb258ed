#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace corral {

/// One parameter's value: anything that JSON can hold, with integers kept apart from floats. So 1
/// and 1.0 are not equal. A default-constructed Value is null.
class Value {
 public:
  using List = std::vector<Value>;
  using Map = std::map<std::string, Value, std::less<>>;
  using Variant = std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Map>;

  Value() = default;
  template <std::same_as<bool> Bool>
  Value(Bool flag) : variant_(flag) {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  Value(Integer number) : variant_(static_cast<std::int64_t>(number)) {}
  Value(double number) : variant_(number) {}
  Value(const char* text) : variant_(std::string(text)) {}
  Value(std::string text) : variant_(std::move(text)) {}
  Value(List items) : variant_(std::move(items)) {}
  Value(Map entries) : variant_(std::move(entries)) {}

  /// A pointer to the value if it is exactly this alternative of `Variant`, and otherwise null. It
  /// is valid until the Value changes.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&variant_);
  }

  /// The value itself, for std::visit. std::monostate stands for null.
  const Variant& variant() const { return variant_; }
  Variant& variant() { return variant_; }

  /// A short form for people. Floats keep four significant digits.
  std::string to_string() const;

  bool operator==(const Value&) const = default;

 private:
  Variant variant_;
};

/// What one iteration of a trial measured, by name.
using Metrics = std::map<std::string, double, std::less<>>;

}  // namespace corral
