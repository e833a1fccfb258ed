#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace corral::detail {

/// A PCI device's address. CUDA, NVML and hwloc each print it differently, so addresses are
/// compared as numbers.
struct PciAddress {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;

  /// Reads "0000:3b:00.0", with any width and case.
  static std::optional<PciAddress> parse(std::string_view text);
  std::string to_string() const;

  auto operator<=>(const PciAddress&) const = default;
};

}  // namespace corral::detail
