#include "study/spec/keys.h"

namespace corral::detail {

void read_keys(const Setting& map, const Keys& keys) {
  if (keys.empty() && !map.entries().empty()) map.fail("this takes no options");
  std::vector<std::string> names(keys.size());
  std::ranges::transform(keys, names.begin(), &Key::name);
  map.entries(names);
  for (const Key& key : keys) {
    if (const Setting* given = map.find(key.name)) {
      key.read(*given);
    } else if (!key.if_missing.empty()) {
      map.fail(key.if_missing);
    }
  }
}

Value::Map write_keys(const Keys& keys) {
  Value::Map map;
  for (const Key& key : keys) {
    if (std::optional<Value> value = key.write()) map.emplace(key.name, *std::move(value));
  }
  return map;
}

Key map_key(std::string name, const Keys& keys) {
  return {std::move(name), [keys](const Setting& given) { read_keys(given, keys); },
          [keys] { return Value(write_keys(keys)); }};
}

Key required(Key key, std::string message) {
  key.if_missing = std::move(message);
  return key;
}

}  // namespace corral::detail
