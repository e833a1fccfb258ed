#include "study/kinds/command/config_file.h"

#include <optional>
#include <utility>

#include <fmt/core.h>
#include <yaml-cpp/yaml.h>

#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr std::size_t kMostBytes = std::size_t{1} << 20U;
constexpr std::size_t kMostWrittenBytes = 16 * kMostBytes;
constexpr int kDeepest = 64;

[[noreturn]] void throw_in_the_way(std::string_view key, std::string_view step) {
  throw InvalidInput(fmt::format(
      "cannot set {} in it, as '{}' is neither a map nor a list with such an item", key, step));
}

/// A step of the key may be the number of a list's item.
void set_in(Value& root, std::string_view key, const Value& value) {
  Value* place = &root;
  std::string_view above;
  for (const std::string_view step : split(key, '.')) {
    auto* items = std::get_if<Value::List>(&place->variant());
    const std::optional<std::size_t> index = parse_number<std::size_t>(step);
    if (*place == Value()) *place = Value::Map();
    if (auto* entries = std::get_if<Value::Map>(&place->variant())) {
      place = &(*entries)[std::string(step)];
    } else if (items != nullptr && index && *index < items->size()) {
      place = &(*items)[*index];
    } else {
      throw_in_the_way(key, above);
    }
    above = step;
  }
  *place = value;
}

YAML::Node node_of(const Value& value) {
  YAML::Node node;
  if (const auto* items = value.get_if<Value::List>()) {
    node = YAML::Node(YAML::NodeType::Sequence);
    for (const Value& item : *items) node.push_back(node_of(item));
  } else if (const auto* entries = value.get_if<Value::Map>()) {
    node = YAML::Node(YAML::NodeType::Map);
    for (const auto& [key, item] : *entries) node.force_insert(node_of(key), node_of(item));
  } else if (const auto* text = value.get_if<std::string>()) {
    node = *text;
    node.SetTag("!");  // As the parser marks text in quotes.
  } else {
    node = YAML::Load(to_json(value));
  }
  return node;
}

/// The map's own entry, or else the one that `<<` merges in.
std::optional<YAML::Node> entry_in(const YAML::Node& map, const std::string& key, int depth) {
  constexpr int kDeepestMerge = 8;
  if (!map.IsMap() || depth > kDeepestMerge) return std::nullopt;
  if (map[key]) return map[key];
  const YAML::Node merged = map["<<"];
  if (!merged) return std::nullopt;
  if (!merged.IsSequence()) return entry_in(merged, key, depth + 1);
  for (const auto& other : merged) {
    if (auto entry = entry_in(other, key, depth + 1)) return entry;
  }
  return std::nullopt;
}

/// Aliases of the value that it replaces follow it.
void set_in(const YAML::Node& root, std::string_view key, const Value& value) {
  YAML::Node place = root;
  std::string_view above;
  for (const std::string_view step : split(key, '.')) {
    const std::optional<std::size_t> index = parse_number<std::size_t>(step);
    const bool has_item = place.IsSequence() && index && *index < place.size();
    if (place.IsScalar() || (place.IsSequence() && !has_item)) throw_in_the_way(key, above);
    // A new key would hide all of the map that `<<` merges in under that name.
    if (const auto merged = entry_in(place, std::string(step), 0);
        merged && !std::as_const(place)[std::string(step)])
      place[std::string(step)] = YAML::Clone(*merged);
    place.reset(has_item ? place[index.value_or(0)] : place[std::string(step)]);
    above = step;
  }
  place = node_of(value);
}

/// The library's own way to write a node drops the quotes that make "1" or "no" text.
void write(const YAML::Node& node, int depth, YAML::Emitter& out) {
  if (depth > kDeepest || out.size() > kMostWrittenBytes) {
    throw InvalidInput(
        fmt::format("with its aliases expanded, it is nested over {} deep or is over {}", kDeepest,
                    format_bytes(kMostWrittenBytes)));
  }
  const std::string& tag = node.Tag();
  if (tag.size() > 1) out << YAML::VerbatimTag(tag);
  if (node.IsMap()) {
    out << YAML::BeginMap;
    for (const auto& entry : node) {
      write(entry.first, depth + 1, out << YAML::Key);
      write(entry.second, depth + 1, out << YAML::Value);
    }
    out << YAML::EndMap;
  } else if (node.IsSequence()) {
    out << YAML::BeginSeq;
    for (const auto& item : node) write(item, depth + 1, out);
    out << YAML::EndSeq;
  } else if (node.IsScalar()) {
    if (tag == "!") out << YAML::DoubleQuoted;
    out << node.Scalar();
  } else {
    out << YAML::Null;
  }
}

std::string yaml_with(const std::string& text, const Value::Map& settings) {
  YAML::Node root = YAML::Load(text);
  if (root.IsNull()) root = YAML::Node(YAML::NodeType::Map);
  for (const auto& [key, value] : settings) set_in(root, key, value);
  YAML::Emitter out;
  write(root, 0, out);
  if (!out.good()) throw InvalidInput(out.GetLastError());
  return out.c_str();
}

std::string json_with(const std::string& text, const Value::Map& settings) {
  Value root = from_json(text);
  for (const auto& [key, value] : settings) set_in(root, key, value);
  return to_json(root);
}

}  // namespace

std::string config_file_with(const std::filesystem::path& base, const Value::Map& settings) {
  const std::string text = read_input_file(base, "base config file", kMostBytes);
  try {
    return (base.extension() == ".json" ? json_with(text, settings) : yaml_with(text, settings)) +
           "\n";
  } catch (const std::runtime_error& error) {
    throw InvalidInput(fmt::format("{}: {}", base.string(), error.what()));
  }
}

}  // namespace corral::detail
