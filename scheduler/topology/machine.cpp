#include "scheduler/topology/machine.h"

#include <algorithm>
#include <span>

#include <hwloc.h>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

using Object = hwloc_obj_t;

constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kVgaClass = 0x0300;
constexpr unsigned k3dClass = 0x0302;

std::vector<Object> all_of_type(hwloc_topology_t topology, hwloc_obj_type_t type) {
  std::vector<Object> objects;
  for (Object next = nullptr;
       (next = hwloc_get_next_obj_by_type(topology, type, next)) != nullptr;) {
    objects.push_back(next);
  }
  return objects;
}

PciAddress address_of(Object device) {
  return {device->attr->pcidev.domain, device->attr->pcidev.bus, device->attr->pcidev.dev};
}

Object find_device(hwloc_topology_t topology, PciAddress address) {
  return hwloc_get_pcidev_by_busid(topology, address.domain, address.bus, address.device, 0);
}

/// The CPUs in `set`, in topology order. A trimmed file may list no processing units (PUs), and the
/// order is then numeric.
std::vector<int> cpus_in(hwloc_topology_t topology, hwloc_const_cpuset_t set) {
  std::vector<int> cpus;
  for (Object thread : all_of_type(topology, HWLOC_OBJ_PU)) {
    if (hwloc_bitmap_isset(set, thread->os_index) != 0)
      cpus.push_back(static_cast<int>(thread->os_index));
  }
  if (hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU) > 0) return cpus;
  for (int cpu = hwloc_bitmap_first(set); cpu >= 0 && cpu <= kMaxCpuNumber;
       cpu = hwloc_bitmap_next(set, cpu)) {
    cpus.push_back(cpu);
  }
  return cpus;
}

/// The bridges above a device, nearest first. The last is its host bridge.
std::vector<Object> bridges_above(Object device) {
  std::vector<Object> bridges;
  for (Object above = device->parent; above != nullptr && above->type == HWLOC_OBJ_BRIDGE;
       above = above->parent) {
    bridges.push_back(above);
  }
  return bridges;
}

/// The value of an hwloc info key, or "". It is looked up in the children that the CUDA, NVML and
/// OpenCL plug-ins add to the device, and then in the device itself.
std::string info_of(Object device, const char* key) {
  for (Object entry = device->io_first_child; entry != nullptr; entry = entry->next_sibling) {
    if (const char* value = hwloc_obj_get_info_by_name(entry, key)) return value;
  }
  const char* value = hwloc_obj_get_info_by_name(device, key);
  return value == nullptr ? "" : value;
}

bool is_nvswitch(Object object) {
  return object != nullptr && object->subtype != nullptr &&
         std::string_view(object->subtype) == "NVSwitch";
}

/// Converts hwloc's bandwidth, in MB/s, to a number of NVLinks. One link carries 25,000 MB/s,
/// except on Pascal (20,000) and Blackwell (50,000).
int links_for(std::uint64_t bandwidth, Object device) {
  const std::string model = info_of(device, "GPUModel");
  std::uint64_t per_link = 25000;
  if (model.find("P100") != std::string::npos || bandwidth % per_link != 0) per_link = 20000;
  if (bandwidth / per_link > 18) per_link = 50000;
  return static_cast<int>(std::min<std::uint64_t>(bandwidth / per_link, 99));
}

}  // namespace

Machine::Machine() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw_errno("hwloc_topology_init");
  topology_.reset(topology, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_ALL);
}

Machine Machine::current() {
  const Machine machine;
  hwloc_topology_t topology = machine.topology_.get();
  for (const char* plugin : {"gl", "opencl"}) {  // They add nothing, and gl connects to X servers.
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, plugin);
  }
  if (hwloc_topology_load(topology) != 0) throw_errno("hwloc cannot read this machine");
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> mask(hwloc_bitmap_alloc(),
                                                                       hwloc_bitmap_free);
  if (hwloc_get_cpubind(topology, mask.get(), HWLOC_CPUBIND_PROCESS) == 0) {
    hwloc_topology_restrict(topology, mask.get(), HWLOC_RESTRICT_FLAG_ADAPT_IO);
  }
  return machine;
}

std::optional<Machine> Machine::from_xml(const std::string& xml) {
  Machine machine;
  hwloc_topology_t topology = machine.topology_.get();
  if (hwloc_topology_set_xmlbuffer(topology, xml.c_str(), static_cast<int>(xml.size() + 1)) != 0 ||
      hwloc_topology_load(topology) != 0) {
    return std::nullopt;
  }
  return machine;
}

std::vector<int> Machine::cpus() const {
  return cpus_in(topology_.get(), hwloc_topology_get_topology_cpuset(topology_.get()));
}

std::optional<std::uint64_t> Machine::memory_bytes() const {
  const std::uint64_t bytes = hwloc_get_root_obj(topology_.get())->total_memory;
  return bytes == 0 ? std::nullopt : std::optional(bytes);
}

std::vector<PciAddress> Machine::nvidia_gpus() const {
  std::vector<PciAddress> gpus;
  for (Object device : all_of_type(topology_.get(), HWLOC_OBJ_PCI_DEVICE)) {
    const auto& pci = device->attr->pcidev;
    if (pci.vendor_id == kNvidia && pci.func == 0 &&
        (pci.class_id == kVgaClass || pci.class_id == k3dClass)) {
      gpus.push_back(address_of(device));
    }
  }
  std::ranges::sort(gpus);
  return gpus;
}

void Machine::locate(PciAddress address, Gpu& gpu) const {
  hwloc_topology_t topology = topology_.get();
  Object device = find_device(topology, address);
  Object home = device == nullptr ? hwloc_get_root_obj(topology)
                                  : hwloc_get_non_io_ancestor_obj(topology, device);
  gpu.cpus = cpus_in(topology, home->cpuset);
  if (gpu.cpus.empty()) gpu.cpus = cpus();
  // hwloc counts a GPU's memory as another NUMA node of its socket. So a device whose home has
  // several NUMA nodes still belongs to the first, unless that home is the whole machine.
  const bool whole_machine = home->parent == nullptr && hwloc_bitmap_weight(home->nodeset) > 1;
  if (!whole_machine && hwloc_bitmap_first(home->nodeset) >= 0)
    gpu.numa = hwloc_bitmap_first(home->nodeset);
}

void Machine::identify(PciAddress address, Gpu& gpu) const {
  Object device = find_device(topology_.get(), address);
  gpu.uuid = info_of(device, "NVIDIAUUID");
  gpu.model = info_of(device, "GPUModel");
  if (gpu.model.empty()) gpu.model = info_of(device, "PCIDevice");
  if (gpu.model.empty()) gpu.model = "PCI device " + std::to_string(device->attr->pcidev.device_id);
  if (const auto kib = parse_number<std::uint64_t>(info_of(device, "CUDAGlobalMemorySize"))) {
    gpu.memory_bytes = *kib * 1024;
  }
}

PciPath Machine::path_between(PciAddress from, PciAddress to) const {
  Object first = find_device(topology_.get(), from);
  Object second = find_device(topology_.get(), to);
  if (first == nullptr || second == nullptr) return PciPath::unknown;
  const std::vector<Object> ours = bridges_above(first);
  const std::vector<Object> theirs = bridges_above(second);
  const auto shared = std::ranges::find_first_of(ours, theirs);
  if (shared == ours.end()) {
    Gpu here;
    Gpu there;
    locate(from, here);
    locate(to, there);
    return here.numa == there.numa ? PciPath::node : PciPath::sys;
  }
  if ((*shared)->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST) return PciPath::phb;
  // A PCIe switch appears as two levels of bridges: its upstream port, which the GPUs share, and a
  // downstream port for each GPU.
  const bool one_switch =
      shared - ours.begin() <= 1 && std::ranges::find(theirs, *shared) - theirs.begin() <= 1;
  return one_switch ? PciPath::pix : PciPath::pxb;
}

std::optional<std::vector<std::vector<int>>> Machine::nvlinks(
    const std::vector<PciAddress>& gpus) const {
  hwloc_distances_s* matrix = nullptr;
  unsigned found = 1;
  if (hwloc_distances_get_by_name(topology_.get(), "NVLinkBandwidth", &found, &matrix, 0) != 0 ||
      found == 0) {
    return std::nullopt;
  }
  const std::span<Object> objects(matrix->objs, matrix->nbobjs);
  if (std::ranges::any_of(objects, is_nvswitch)) {
    hwloc_distances_transform(topology_.get(), matrix, HWLOC_DISTANCES_TRANSFORM_TRANSITIVE_CLOSURE,
                              nullptr, 0);
  }
  const auto position_of = [&](Object entry) {
    const bool on_pci = entry != nullptr && entry->type == HWLOC_OBJ_OS_DEVICE &&
                        entry->parent->type == HWLOC_OBJ_PCI_DEVICE;
    return static_cast<std::size_t>(
        (on_pci ? std::ranges::find(gpus, address_of(entry->parent)) : gpus.end()) - gpus.begin());
  };
  std::vector links(gpus.size(), std::vector<int>(gpus.size()));
  for (std::size_t i = 0; i < objects.size(); ++i) {
    for (std::size_t j = 0; j < objects.size(); ++j) {
      const std::size_t from = position_of(objects[i]);
      const std::size_t to = position_of(objects[j]);
      if (from == to || from == gpus.size() || to == gpus.size()) continue;
      links[from][to] = links_for(matrix->values[(i * objects.size()) + j], objects[i]->parent);
    }
  }
  hwloc_distances_release(topology_.get(), matrix);
  return links;
}

}  // namespace corral::detail
