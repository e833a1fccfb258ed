#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/error.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

inline constexpr std::size_t kMaxTopologyFileBytes = std::size_t{16} << 20U;

/// Reads hwloc XML, the output of `nvidia-smi topo -m`, or corral's JSON. Throws InvalidInput with
/// the file and line.
Topology read_topology_file(const std::filesystem::path& path);

/// Parses any of those three formats from text with "\n" line ends. Throws
/// TopologySyntaxError.
Topology parse_topology(const std::string& text);

class TopologySyntaxError : public InvalidInput {
 public:
  TopologySyntaxError(std::size_t line, const std::string& problem)
      : InvalidInput(std::to_string(line) + ": " + problem) {}
};

Topology parse_hwloc_xml(const std::string& text);
Topology parse_smi_matrix(std::string_view text);
Topology parse_topology_json(std::string_view text);

/// What `corral topology --json` prints and `parse_topology_json` reads.
std::string format_topology_json(const Topology& node);

/// The line, counted from 1, that holds `offset`.
std::size_t line_at(std::string_view text, std::size_t offset);

}  // namespace corral::detail
