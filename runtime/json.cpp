#include "runtime/json.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "runtime/error.h"
#include "runtime/overloaded.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

using Json = nlohmann::json;

void write_string(const std::string& text, std::string& json) {
  const bool ascii_only = printable(text) != text;
  json += Json(text).dump(-1, ' ', ascii_only, Json::error_handler_t::replace);
}

/// The library would write 1e-05, which a YAML reader takes for text.
void write(const Value& value, std::string& json) {
  const auto close = [&](char bracket) {
    if (json.back() == ',') json.pop_back();
    json += bracket;
  };
  std::visit(Overloaded{[&](std::monostate) { json += "null"; },
                        [&](bool flag) { json += flag ? "true" : "false"; },
                        [&](std::int64_t number) { json += std::to_string(number); },
                        [&](double number) {
                          json += std::isfinite(number) ? float_text(number) : "null";
                        },
                        [&](const std::string& text) { write_string(text, json); },
                        [&](const Value::List& items) {
                          json += '[';
                          for (const Value& item : items) {
                            write(item, json);
                            json += ',';
                          }
                          close(']');
                        },
                        [&](const Value::Map& entries) {
                          json += '{';
                          for (const auto& [key, item] : entries) {
                            write_string(key, json);
                            json += ':';
                            write(item, json);
                            json += ',';
                          }
                          close('}');
                        }},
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
  std::string json;
  write(value, json);
  return json;
}

bool is_json(std::string_view text) { return Json::accept(text); }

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
