#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "corral/value.h"
#include "runtime/clock.h"

namespace corral::detail {

inline constexpr std::size_t kMaxStudyFileBytes = std::size_t{1} << 20U;
inline constexpr int kMaxStudyNesting = 24;
inline constexpr int kMaxStudyValues = 100'000;  ///< With aliases expanded.

/// What messages call the place that overrides come from. Set it before any study is read.
std::string& origin_of_overrides();

/// One node of a study file, which knows where it was written. Every accessor throws InvalidInput
/// with that place, the key and the likely fix.
class Setting {
 public:
  /// Reads YAML or JSON. Unlike in YAML 1.1, `1e-3` and `1_000` are numbers and `no` is text.
  static Setting parse(const std::string& text, const std::string& source);

  /// Builds the tree from plain values. Messages then name `source`, without a line.
  static Setting of(const Value& value, const std::string& source);

  /// Applies "dotted.key=value".
  void override_with(const std::string& assignment);

  const std::string& name() const { return name_; }
  bool is_map() const { return kind_ == Kind::map; }
  bool is_list() const { return kind_ == Kind::list; }
  bool is_text() const { return scalar_.get_if<std::string>() != nullptr; }

  /// Null if this map lacks the key, or has it with no value.
  const Setting* find(std::string_view name) const;

  /// The deepest node on the way to a dotted key.
  const Setting& nearest(std::string_view key) const;

  /// A map's entries, which must all be among `known` if that is not empty.
  const std::vector<Setting>& entries(const std::vector<std::string>& known = {}) const;
  const std::vector<Setting>& items() const;

  /// A list's items, or else this node alone.
  std::vector<Setting> one_or_items() const { return is_list() ? children_ : std::vector{*this}; }

  std::string text() const;
  bool flag() const;
  double number() const;
  std::int64_t integer() const;
  int small_integer() const;
  std::uint64_t bytes() const;
  Seconds duration() const;

  /// The node as a config value. Refuses what a config cannot hold exactly, such as a huge integer.
  Value value() const;

  // Each calls the accessor above that suits the type of `target`.
  void read_into(bool& target) const { target = flag(); }
  void read_into(int& target) const { target = small_integer(); }
  void read_into(std::int64_t& target) const { target = integer(); }
  void read_into(std::uint64_t& target) const { target = static_cast<std::uint64_t>(integer()); }
  void read_into(double& target) const { target = number(); }
  void read_into(std::string& target) const { target = text(); }
  void read_into(Seconds& target) const { target = duration(); }
  template <class T>
  void read_into(std::optional<T>& target) const {
    read_into(target.emplace());
  }

  /// The text, in lower case, which must be one of `words`.
  std::string one_of(const std::vector<std::string>& words) const;

  /// Where the node was written, as in "study.yaml:12".
  const std::string& location() const { return location_; }
  [[noreturn]] void fail(const std::string& problem) const;

 private:
  friend class SettingBuilder;
  enum class Kind : std::uint8_t { scalar, list, map };

  [[noreturn]] void expected(std::string_view wanted) const;
  Setting& child(const std::string& name, const std::string& location);
  void reset(Kind kind, const std::string& location);
  void assign(const Value& value);

  Kind kind_ = Kind::scalar;
  std::string location_;
  std::string key_;  ///< The dotted path from the root.
  std::string name_;
  std::string typed_;  ///< A scalar as it was written.
  Value scalar_;
  std::string value_problem_;  ///< If set, `value` fails with this.
  std::vector<Setting> children_;
};

}  // namespace corral::detail
