#include "trainers/data/safetensors.h"

#include <bit>
#include <cstring>

#include <nlohmann/json.hpp>

#include "runtime/error.h"

namespace corral::detail {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

std::string format_safetensors_header(const TensorIndex& index) {
  nlohmann::json entries = nlohmann::json::object();
  for (const auto& [name, tensor] : index) {
    entries[name] = {{"dtype", tensor.dtype},
                     {"shape", tensor.shape},
                     {"data_offsets", {tensor.offset, tensor.offset + tensor.size_bytes}}};
  }
  std::string header = std::string(sizeof(std::uint64_t), '\0') + entries.dump();
  header.append(-header.size() % 64, ' ');
  const std::uint64_t length = header.size() - sizeof length;
  std::memcpy(header.data(), &length, sizeof length);
  return header;
}

SafetensorsFile parse_safetensors(std::span<const std::byte> file) {
  const auto damaged = [](const std::string& how) {
    return Error("a safetensors entry is damaged: " + how);
  };
  std::uint64_t length = 0;
  if (file.size() >= sizeof length) std::memcpy(&length, file.data(), sizeof length);
  if (length == 0 || length > file.size() - sizeof length) throw damaged("it is cut short");
  const std::string_view header(reinterpret_cast<const char*>(file.data()) + sizeof length, length);
  SafetensorsFile parsed{.data = file.subspan(sizeof length + length)};
  try {
    const nlohmann::json entries = nlohmann::json::parse(header);
    for (const auto& [name, entry] : entries.items()) {
      if (name == "__metadata__") continue;
      const auto [first, last] =
          entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
      if (first > last || last > parsed.data.size())
        throw damaged("tensor '" + name + "' lies outside it");
      parsed.index[name] = {entry.at("dtype").get<std::string>(),
                            entry.at("shape").get<std::vector<std::int64_t>>(), first,
                            last - first};
    }
  } catch (const nlohmann::json::exception& error) {
    throw damaged(error.what());
  }
  return parsed;
}

}  // namespace corral::detail
