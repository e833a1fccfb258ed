#include "runtime/json.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "runtime/error.h"
#include "runtime/overloaded.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

using Json = nlohmann::json;

Json json_of(const Value& value) {
  return std::visit(Overloaded{[](std::monostate) { return Json(); },
                               [](const Value::List& items) {
                                 Json array = Json::array();
                                 for (const Value& item : items) array.push_back(json_of(item));
                                 return array;
                               },
                               [](const Value::Map& entries) {
                                 Json object = Json::object();
                                 for (const auto& [key, item] : entries)
                                   object[key] = json_of(item);
                                 return object;
                               },
                               [](const auto& scalar) { return Json(scalar); }},
                    value.variant());
}

Value value_of(const Json& json, int depth) {
  constexpr int kDeepest = 128;
  if (depth > kDeepest) throw Error("JSON is nested too deep");
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_array()) {
    Value::List items;
    for (const Json& item : json) items.push_back(value_of(item, depth + 1));
    return items;
  }
  if (json.is_null()) return {};
  Value::Map entries;
  for (const auto& [key, item] : json.items()) entries.emplace(key, value_of(item, depth + 1));
  return entries;
}

}  // namespace

std::string to_json(const Value& value) {
  const Json json = json_of(value);
  std::string text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (printable(text) != text) text = json.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text;
}

Value exact_metrics(const Metrics& metrics) {
  Value::Map entries;
  for (const auto& [name, number] : metrics)
    entries[name] = std::isfinite(number) ? Value(number) : Value(std::to_string(number));
  return entries;
}

Metrics metrics_in(const Config& entries) {
  Metrics metrics;
  for (const auto& [name, number] : entries.entries()) {
    const auto* text = number.get_if<std::string>();
    metrics[name] =
        text == nullptr ? entries.get<double>(name) : parse_number<double>(*text).value_or(NAN);
  }
  return metrics;
}

Config object_in(const Value& value) {
  const auto* entries = value.get_if<Value::Map>();
  if (entries == nullptr) throw Error("expected a JSON object");
  return Config(*entries);
}

Value from_json(std::string_view text) {
  try {
    return value_of(Json::parse(text), 0);
  } catch (const Json::exception& error) {
    throw Error(error.what());
  }
}

}  // namespace corral::detail
