#include "corral/config.h"

#include <cmath>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral {
namespace {

void flatten(const Value::Map& entries, const std::string& prefix, Value::Map& flat) {
  for (const auto& [key, value] : entries) {
    if (const auto* group = value.get_if<Value::Map>()) {
      flatten(*group, prefix + key + ".", flat);
    } else {
      flat.emplace(prefix + key, value);
    }
  }
}

const Value* find_in(const Value::Map& entries, std::string_view key) {
  if (const auto whole = entries.find(key); whole != entries.end()) return &whole->second;
  // The keys of a value that is a map may have dots of their own.
  for (std::size_t dot = key.find('.'); dot != std::string_view::npos;
       dot = key.find('.', dot + 1)) {
    const auto head = entries.find(key.substr(0, dot));
    const auto* group = head == entries.end() ? nullptr : head->second.get_if<Value::Map>();
    const Value* found = group == nullptr ? nullptr : find_in(*group, key.substr(dot + 1));
    if (found != nullptr) return found;
  }
  return nullptr;
}

}  // namespace

Config::Config(std::initializer_list<std::pair<std::string_view, Value>> entries) {
  for (const auto& [key, value] : entries) set(key, value);
}

void Config::set(std::string_view key, Value value) {
  Value::Map* entries = &entries_;
  for (std::size_t dot = key.find('.'); dot != std::string_view::npos; dot = key.find('.')) {
    Value& group = (*entries)[std::string(key.substr(0, dot))];
    if (group.get_if<Value::Map>() == nullptr) group = Value::Map();
    entries = &std::get<Value::Map>(group.variant());
    key.remove_prefix(dot + 1);
  }
  (*entries)[std::string(key)] = std::move(value);
}

Value::Map Config::flattened() const {
  Value::Map flat;
  flatten(entries_, "", flat);
  return flat;
}

std::string Config::to_string() const {
  std::vector<std::string> parts;
  for (const auto& [key, value] : flattened()) parts.push_back(key + "=" + value.to_string());
  return detail::join(parts, " ");
}

const Value* Config::find(std::string_view key) const {
  if (keys_read_) keys_read_->emplace(key);
  return find_in(entries_, key);
}

const Value& Config::at(std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr) {
    throw InvalidInput(
        fmt::format("the config has no key '{}'; add it to the study's space, or {}", key,
                    entries_.empty() ? "give get() a fallback"
                                     : detail::suggest(key, detail::keys_of(flattened()))));
  }
  return *value;
}

std::int64_t Config::whole_number(std::string_view key, const Value& value) {
  // People write 1e6 for a million.
  const auto* number = value.get_if<double>();
  if (number != nullptr && std::trunc(*number) == *number && std::abs(*number) < 9e18) {
    return static_cast<std::int64_t>(*number);
  }
  return held<std::int64_t>(key, value, "an integer");
}

void Config::throw_wrong_type(std::string_view key, const Value& value, std::string_view wanted) {
  const bool is_text = value.get_if<std::string>() != nullptr;
  throw InvalidInput(
      fmt::format("config key '{}' was read as {}, but holds {}", key, wanted,
                  is_text ? "the text '" + value.to_string() + "'" : value.to_string()));
}

namespace detail {

std::set<std::string> ConfigReads::of(Config& config,
                                      const std::function<void(const Config&)>& use) {
  config.keys_read_ = std::make_shared<std::set<std::string>>();
  use(config);
  return *std::exchange(config.keys_read_, nullptr);
}

std::vector<std::string> changed_keys(const Config& before, const Config& after) {
  Value::Map old_values = before.flattened();
  std::vector<std::string> changed;
  for (const auto& [key, value] : after.flattened()) {
    const auto old = old_values.extract(key);
    if (!old || old.mapped() != value) changed.push_back(key);
  }
  for (const auto& entry : old_values) changed.push_back(entry.first);
  return changed;
}

}  // namespace detail
}  // namespace corral
