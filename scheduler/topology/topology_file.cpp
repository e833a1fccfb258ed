#include "scheduler/topology/topology_file.h"

#include <algorithm>

#include "runtime/files.h"
#include "runtime/text.h"

namespace corral::detail {

Topology read_topology_file(const std::filesystem::path& path) {
  try {
    return parse_topology(read_text_file(path, "topology file", kMaxTopologyFileBytes));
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
