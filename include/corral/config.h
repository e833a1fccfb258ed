#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "corral/value.h"

namespace corral {

namespace detail {
class ConfigReads;
}

/// A trial's parameters, by name. A dotted key, such as "optimizer.lr", reaches into a group. It is
/// an ordinary value: a copy owns its entries.
class Config {
 public:
  Config() = default;

  /// Calls `set` for each entry, so a dotted key makes a group.
  Config(std::initializer_list<std::pair<std::string_view, Value>> entries);

  /// Takes the top-level entries as they are. A group is a nested map.
  explicit Config(Value::Map entries) : entries_(std::move(entries)) {}

  /// Returns the value at `key`. T is bool, an integer or floating type, std::string, Value, or a
  /// std::vector of these. Throws InvalidInput, naming the key, if it is missing or holds another
  /// type.
  template <class T>
  T get(std::string_view key) const {
    return convert<T>(key, at(key));
  }

  /// Returns `fallback` if the key is missing. A value of another type still throws InvalidInput.
  template <class T>
  T get(std::string_view key, T fallback) const {
    const Value* value = find(key);
    return value == nullptr ? std::move(fallback) : convert<T>(key, *value);
  }

  std::string get(std::string_view key, const char* fallback) const {
    return get<std::string>(key, fallback);
  }

  /// Whether there is a value or a group at `key`.
  bool contains(std::string_view key) const { return find(key) != nullptr; }

  /// Adds or replaces a value. Creates the groups on the way to it, replacing any other value that
  /// has a group's name.
  void set(std::string_view key, Value value);

  /// The top-level entries. A group is a nested map.
  const Value::Map& entries() const { return entries_; }

  /// Every value that is not a group, under its dotted key.
  Value::Map flattened() const;

  /// A short form for people, such as "lr=0.01 momentum=0.9". Floats are rounded.
  std::string to_string() const;

  bool operator==(const Config& other) const { return entries_ == other.entries_; }

 private:
  friend class detail::ConfigReads;

  const Value* find(std::string_view key) const;
  const Value& at(std::string_view key) const;
  [[noreturn]] static void throw_wrong_type(std::string_view key, const Value& value,
                                            std::string_view wanted);

  template <class Held>
  static const Held& held(std::string_view key, const Value& value, std::string_view wanted) {
    const Held* found = value.get_if<Held>();
    if (found == nullptr) throw_wrong_type(key, value, wanted);
    return *found;
  }

  static std::int64_t whole_number(std::string_view key, const Value& value);

  template <class T>
  static T convert(std::string_view key, const Value& value) {
    if constexpr (std::same_as<T, Value>) {
      return value;
    } else if constexpr (std::same_as<T, bool>) {
      return held<bool>(key, value, "true or false");
    } else if constexpr (std::integral<T>) {
      const std::int64_t number = whole_number(key, value);
      if (!std::in_range<T>(number)) throw_wrong_type(key, value, "an integer of a narrower range");
      return static_cast<T>(number);
    } else if constexpr (std::floating_point<T>) {
      if (const auto* whole = value.get_if<std::int64_t>()) return static_cast<T>(*whole);
      return static_cast<T>(held<double>(key, value, "a number"));
    } else if constexpr (std::same_as<T, std::string>) {
      return held<std::string>(key, value, "text");
    } else {
      T items;
      for (const Value& item : held<Value::List>(key, value, "a list")) {
        items.push_back(convert<typename T::value_type>(key, item));
      }
      return items;
    }
  }

  Value::Map entries_;
  std::shared_ptr<std::set<std::string>> keys_read_;
};

namespace detail {

/// Finds out which keys a piece of code depends on.
class ConfigReads {
 public:
  /// Calls `use` with `config`, and returns the keys that it looked up.
  static std::set<std::string> of(Config& config, const std::function<void(const Config&)>& use);
};

/// The dotted keys whose values differ, or that only one side has.
std::vector<std::string> changed_keys(const Config& before, const Config& after);

}  // namespace detail
}  // namespace corral
