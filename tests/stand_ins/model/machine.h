#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// The one description of the machine that all stand-in libraries play. It is the file named by
/// STAND_IN_MACHINE, which has a line of key=number words for each GPU, in bus order. The keys are
/// the fields of Gpu, and `gib` may stand for `mib`. A line without a bus sets those of Machine.
///
///     bus=16 gib=40 switch_links=12
///     bus=17 mode=1 used_mib=30000 processes=1
///     driver=12040

namespace stand_in {

struct Gpu {
  std::int64_t bus = 0;  ///< Its PCI bus, which also makes its UUID.
  std::int64_t mib = 81920;
  std::int64_t capability = 90;  ///< 75 is compute capability 7.5.
  std::int64_t speed = 0;        ///< CUDA lists the fastest first. 0 goes by memory, in GiB.
  std::int64_t mode = 0;         ///< 1 is exclusive, and 2 prohibited.
  std::int64_t display = 0;      ///< 1 if it drives a screen.
  std::int64_t slices = 0;       ///< In MIG mode.
  std::int64_t forbidden = 0;    ///< 1 if this container may not open it.

  // What programs outside the test hold.
  std::int64_t used_mib = 0;
  std::int64_t processes = 0;
  std::int64_t busy_percent = 0;

  // Its NVLinks, to switches and to the GPU on bus `peer`.
  std::int64_t switch_links = 0;
  std::int64_t peer = 0;
  std::int64_t peer_links = 0;
  std::int64_t hopper = 0;  ///< 1 if NVML gives the state of its links only as a field value.

  // Its faults.
  std::int64_t lost_at_ms = 0;  ///< When it falls off the bus, by `monotonic_ms`. 0 is never.
  std::int64_t broken = 0;      ///< 1 if no context opens on it, though NVML sees nothing wrong.
  std::int64_t ecc_errors = 0;  ///< The uncorrectable ones that NVML has counted.

  int number = 0;  ///< Its place in the file, which is its number in nvidia-smi.

  std::uint64_t memory_bytes() const { return static_cast<std::uint64_t>(mib) << 20U; }
  std::string model() const;
  std::array<char, 16> uuid_bytes() const;
  std::string uuid() const;
  std::string slice_uuid(int slice) const;
  std::string pci_address() const;
  bool is_lost() const;
};

struct Machine {
  std::vector<Gpu> gpus;
  std::int64_t driver = 13000;  ///< The newest CUDA that the driver runs: 12040 is 12.4.
  std::int64_t cuda_error = 0;  ///< What starting CUDA fails with.
  std::int64_t nvml_error = 0;  ///< What starting NVML fails with.
  std::int64_t hang = 0;        ///< 1 if starting CUDA never returns.
  std::int64_t crash = 0;       ///< 1 if it kills the process.
};

/// The log and the table of contexts lie beside this file, under its name and a suffix.
std::string machine_file();

/// Reads the file as it is now, so a test may replace it. Aborts on a key that it does not know.
Machine read_machine();

std::int64_t monotonic_ms();
std::optional<std::string> variable(const char* name);

}  // namespace stand_in
