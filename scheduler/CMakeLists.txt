corral_layer(scheduler
  SOURCES
    placement/allocator.cpp placement/cpu_shares.cpp placement/device_errors.cpp
    placement/feasibility.cpp placement/gpu_share.cpp placement/grouping.cpp
    placement/node_capacity.cpp placement/placement.cpp placement/reservation.cpp
    sharing/allotment.cpp sharing/even_split.cpp sharing/fair_share.cpp
    topology/cgroup.cpp topology/cuda.cpp topology/discovery.cpp topology/gpu_health.cpp
    topology/hwloc_xml.cpp topology/machine.cpp topology/node_choice.cpp topology/nvml.cpp
    topology/pci_address.cpp topology/probe.cpp topology/smi_matrix.cpp topology/topology.cpp
    topology/topology_file.cpp topology/topology_json.cpp
  ON corral_runtime
  USES PkgConfig::corral_re2 PkgConfig::corral_hwloc ${CMAKE_DL_LIBS})

set_source_files_properties(topology/cuda.cpp PROPERTIES
  COMPILE_DEFINITIONS CORRAL_CUDART_PATH="${CORRAL_CUDART}")
