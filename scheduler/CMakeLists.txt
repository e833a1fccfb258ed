corral_layer(scheduler
  SOURCES
    checkpoint_ledger.cpp early_failures.cpp gpu_suspects.cpp plan.cpp plan_attempts.cpp
    plan_holds.cpp plan_spec.cpp stop_rules.cpp time_limits.cpp trial_record.cpp
    placement/allocator.cpp placement/cpu_shares.cpp placement/device_errors.cpp
    placement/feasibility.cpp placement/grouping.cpp placement/node_stock.cpp
    placement/placement.cpp
    policy/asha.cpp policy/median.cpp policy/mutation.cpp policy/pbt.cpp policy/policy.cpp
    policy/replay.cpp
    search/domain.cpp search/grid.cpp search/parzen.cpp search/search.cpp search/sobol.cpp
    search/space.cpp search/tpe.cpp
    topology/cgroup.cpp topology/cuda.cpp topology/discovery.cpp topology/gpu_health.cpp
    topology/hwloc_xml.cpp topology/machine.cpp topology/node_choice.cpp topology/nvml.cpp topology/pci_address.cpp
    topology/probe.cpp topology/smi_matrix.cpp topology/topology.cpp topology/topology_file.cpp
    topology/topology_json.cpp
  ON corral_runtime
  USES PkgConfig::corral_hwloc ${CMAKE_DL_LIBS})

# TPE spends its time in these loops, which -O2 leaves scalar.
set_source_files_properties(search/parzen.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

set_source_files_properties(topology/cuda.cpp PROPERTIES
  COMPILE_DEFINITIONS CORRAL_CUDART_PATH="${CORRAL_CUDART}")
