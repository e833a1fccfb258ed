#include "scheduler/topology/topology_file.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/files.h"
#include "runtime/text.h"

namespace corral::detail {

Topology read_topology_file(const std::filesystem::path& path) {
  try {
    const std::string text = read_input_file(path, "topology file", kMaxTopologyFileBytes);
    if (const std::size_t at = find_invalid_utf8(text); at != std::string::npos) {
      throw TopologySyntaxError(
          line_at(text, at),
          fmt::format("the byte 0x{:02X} is not UTF-8 text, so this file is in UTF-16 or another "
                      "encoding, or is binary data; save it as UTF-8",
                      static_cast<unsigned char>(text[at])));
    }
    if (const std::size_t at = text.find('\0'); at != std::string::npos) {
      throw TopologySyntaxError(line_at(text, at),
                                "this is binary data, or text in UTF-16; save it as UTF-8");
    }
    return parse_topology(normalized_text(text));
  } catch (const TopologySyntaxError& error) {
    throw InvalidInput(path.string() + ":" + error.what());
  }
}

Topology parse_topology(const std::string& text) {
  const std::string_view body = trim(text);
  if (body.empty()) {
    throw TopologySyntaxError(1,
                              "the file is empty; fill it from 'nvidia-smi topo -m', "
                              "'lstopo --whole-io FILE.xml' or 'corral topology --json'");
  }
  Topology node;
  if (body.starts_with('<')) {
    node = parse_hwloc_xml(text);
  } else if (body.starts_with('{')) {
    node = parse_topology_json(text);
  } else {
    node = parse_smi_matrix(text);
  }
  node.simulated = true;
  for (Gpu& gpu : node.gpus) {
    if (gpu.uuid.empty()) gpu.uuid = simulated_uuid(gpu.number);
  }
  return node;
}

std::size_t line_at(std::string_view text, std::size_t offset) {
  return std::ranges::count(text.substr(0, offset), '\n') + 1;
}

}  // namespace corral::detail
