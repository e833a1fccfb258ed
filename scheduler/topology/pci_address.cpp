#include "scheduler/topology/pci_address.h"

#include <array>
#include <charconv>

#include <fmt/core.h>

#include "runtime/text.h"

namespace corral::detail {

std::optional<PciAddress> PciAddress::parse(std::string_view text) {
  const std::vector<std::string_view> parts = split(text.substr(0, text.find('.')), ':');
  std::array<unsigned, 3> numbers{};
  if (parts.size() != numbers.size()) return std::nullopt;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const char* const first = parts[i].data();
    if (std::from_chars(first, first + parts[i].size(), numbers.at(i), 16).ec != std::errc()) {
      return std::nullopt;
    }
  }
  return PciAddress{numbers[0], numbers[1], numbers[2]};
}

std::string PciAddress::to_string() const {
  return fmt::format("{:04x}:{:02x}:{:02x}.0", domain, bus, device);
}

}  // namespace corral::detail
