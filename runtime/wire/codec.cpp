#include "corral/codec.h"

namespace corral {

void Codec<Value>::write(Writer& writer, const Value& value) { writer.write(value.variant()); }

Value Codec<Value>::read(const Reader& reader) {
  Value value;
  value.variant() = reader.read<Value::Variant>();
  return value;
}

void Codec<Config>::write(Writer& writer, const Config& config) { writer.write(config.entries()); }

Config Codec<Config>::read(const Reader& reader) { return Config(reader.read<Value::Map>()); }

}  // namespace corral
