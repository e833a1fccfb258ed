#include "scheduler/placement/allocator.h"
#include "scheduler/topology/topology_file.h"
#include "target.h"

using namespace corral;
using namespace corral::detail;

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  Topology node;
  try {
    node = parse_topology(std::string(text_of(data, size)));
  } catch (const TopologySyntaxError&) {
    return 0;
  }
  // A node that is accepted can be printed, read back, and placed on.
  invariant(parse_topology(format_topology_json(node)).gpus.size() == node.gpus.size(),
            "JSON keeps every GPU");
  Allocator allocator(Nodes{node});
  allocator.submit(0, {.gpus = 2});
  allocator.decide();
  return 0;
}
