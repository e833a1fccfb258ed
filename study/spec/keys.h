#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "study/spec/setting.h"

/// The keys of a study file are declared once, as lists of Key. Reading a map, refusing its unknown
/// keys and writing it for the store all follow from its list.

namespace corral::detail {

/// One key, bound to the field that holds its value. It must not outlive that field.
struct Key {
  std::string name;

  /// Sets the field. It is called only if the key is given and has a value.
  std::function<void(const Setting&)> read;

  /// Returns the field as `read` would take it, or nothing to leave the key out. A requeued job's
  /// study is compared with the stored one, so a new key must be left out while it has its default.
  std::function<std::optional<Value>()> write;

  /// If not empty, the key is required, and this is the error message when it is missing.
  std::string if_missing{};
};

/// The keys of one map, in the order in which they are read and listed in messages.
using Keys = std::vector<Key>;

/// Throws InvalidInput if `map` has an unknown key, lacks a required one, or has a bad value.
void read_keys(const Setting& map, const Keys& keys);
Value::Map write_keys(const Keys& keys);

template <class T>
Value stored_value(const T& field) {
  return field;
}

inline Value stored_value(Seconds field) { return field.count(); }

template <class T>
Value stored_value(const std::optional<T>& field) {
  return field ? stored_value(*field) : Value();
}

/// A key for a flag, a number, text or a duration, or for an optional one.
template <class T>
Key plain_key(std::string name, T& field) {
  return {std::move(name), [&field](const Setting& given) { given.read_into(field); },
          [&field] { return stored_value(field); }};
}

/// A key whose value is one of a few words. A field that matches none is written as null.
template <class T>
Key word_key(std::string name, T& field, const std::vector<std::pair<std::string, T>>& meanings) {
  using Meaning = std::pair<std::string, T>;
  const auto read = [&field, meanings](const Setting& given) {
    std::vector<std::string> words(meanings.size());
    std::ranges::transform(meanings, words.begin(), &Meaning::first);
    field = std::ranges::find(meanings, given.one_of(words), &Meaning::first)->second;
  };
  const auto write = [&field, meanings] {
    const auto found = std::ranges::find(meanings, field, &Meaning::second);
    return found == meanings.end() ? Value() : Value(found->first);
  };
  return {std::move(name), read, write};
}

/// A key whose value is a map with keys of its own.
Key map_key(std::string name, const Keys& keys);

/// Makes `key` required. `message` is the error when it is missing.
Key required(Key key, std::string message);

}  // namespace corral::detail
