#include "study/spec/setting.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "runtime/text.h"

namespace corral::detail {

Setting Setting::of(const Value& value, const std::string& source) {
  Setting root;
  root.location_ = source;
  root.assign(value);
  return root;
}

void Setting::assign(const Value& value) {
  if (const auto* entries = value.get_if<Value::Map>()) {
    kind_ = Kind::map;
    for (const auto& [name, entry] : *entries) child(name, location_).assign(entry);
  } else if (const auto* items = value.get_if<Value::List>()) {
    kind_ = Kind::list;
    for (const Value& item : *items) {
      Setting& element = child("", location_);
      element.key_ = key_;
      element.assign(item);
    }
  } else {
    scalar_ = value;
    typed_ = is_text() ? value.to_string() : to_json(value);
  }
}

const Setting* Setting::find(std::string_view name) const {
  const auto found = std::ranges::find(entries(), name, &Setting::name_);
  const bool blank =
      found == children_.end() || (found->kind_ == Kind::scalar && found->scalar_ == Value());
  return blank ? nullptr : &*found;
}

const Setting& Setting::nearest(std::string_view key) const {
  const auto exact = std::ranges::find(children_, key, &Setting::name_);
  if (exact != children_.end()) return *exact;
  for (const Setting& entry : children_) {
    if (key.starts_with(entry.name_ + "."))
      return entry.nearest(key.substr(entry.name_.size() + 1));
    if (entry.name_ == "group") return entry.nearest(key);
  }
  return *this;
}

const std::vector<Setting>& Setting::entries(const std::vector<std::string>& known) const {
  if (kind_ != Kind::map) expected("keys with values, as in {key: value}");
  for (const Setting& entry : children_) {
    if (known.empty() || std::ranges::count(known, entry.name_) > 0) continue;
    const bool lacks_space = entry.name_.find(':') != std::string::npos;
    entry.fail("unknown key; " +
               (lacks_space ? "put a space after the colon" : suggest(entry.name_, known)));
  }
  return children_;
}

const std::vector<Setting>& Setting::items() const {
  if (kind_ != Kind::list) expected("a list, as in [1, 2]");
  return children_;
}

std::string Setting::text() const {
  if (kind_ != Kind::scalar) expected("text");
  return typed_;
}

bool Setting::flag() const {
  const std::string word = kind_ == Kind::scalar ? lower_case(typed_) : "";
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  expected("true or false");
}

double Setting::number() const {
  if (const auto* whole = scalar_.get_if<std::int64_t>()) return static_cast<double>(*whole);
  if (const auto* fraction = scalar_.get_if<double>()) return *fraction;
  expected("a number, without quotes and with a point for decimals");
}

std::int64_t Setting::integer() const {
  if (const auto* whole = scalar_.get_if<std::int64_t>()) return *whole;
  const auto* number = scalar_.get_if<double>();
  if (number == nullptr || std::trunc(*number) != *number)
    expected("a whole number, without quotes");
  if (std::abs(*number) > 0x1p53) expected("a smaller whole number");
  return static_cast<std::int64_t>(*number);
}

int Setting::small_integer() const {
  if (!std::in_range<int>(integer())) fail(typed_ + " is too large");
  return static_cast<int>(integer());
}

std::uint64_t Setting::bytes() const {
  const std::optional<std::uint64_t> size = typed_ == "0" ? 0 : parse_bytes(typed_);
  if (!size) expected("a size with a unit, such as 16GiB");
  return *size;
}

Seconds Setting::duration() const {
  const auto read =
      parse_duration(scalar_.get_if<std::int64_t>() == nullptr ? typed_ : scalar_.to_string());
  if (!read) expected("a length of time, such as 90s, 10m or 1h30m");
  return *read;
}

Value Setting::value() const {
  if (!value_problem_.empty()) fail(value_problem_);
  if (kind_ == Kind::scalar) return scalar_;
  Value::List list;
  Value::Map map;
  for (const Setting& part : children_) {
    if (kind_ == Kind::list) {
      list.push_back(part.value());
    } else {
      map.emplace(part.name_, part.value());
    }
  }
  return kind_ == Kind::list ? Value(std::move(list)) : Value(std::move(map));
}

std::string Setting::one_of(const std::vector<std::string>& words) const {
  std::string word = lower_case(text());
  if (std::ranges::count(words, word) == 0)
    fail(fmt::format("'{}' is unknown; {}", typed_, suggest(word, words)));
  return word;
}

void Setting::fail(const std::string& problem) const {
  throw InvalidInput(fmt::format("{}: {}{}{}", location_, key_, key_.empty() ? "" : ": ", problem));
}

void Setting::expected(std::string_view wanted) const {
  constexpr std::size_t kLongestQuote = 60;
  std::string found = "'" + typed_.substr(0, kLongestQuote) + "'";
  if (kind_ != Kind::scalar) found = kind_ == Kind::list ? "a list" : "a map";
  fail(fmt::format("expected {}, and found {}", wanted, found));
}

}  // namespace corral::detail
