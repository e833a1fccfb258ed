#pragma once

#include <optional>

#include "runtime/fd.h"
#include "trainers/host_collective.h"

namespace corral::detail {

/// The sole right, among all corral runs on this machine, to a TCP port that was free when it was
/// claimed. It ends with this object or its process.
///
/// The port itself is not held, since the command must bind it. The claim is an abstract Unix
/// socket of the port's name, and the port lies below the range from which the kernel serves
/// everyone else.
class PortClaim {
 public:
  /// Throws Error if all are taken.
  PortClaim();

  int port() const { return port_; }

 private:
  int port_ = 0;
  Fd claim_;
};

/// Has rank 0 claim a port, unless it has one, and gives all ranks its number.
int agree_on_port(HostCollective& ranks, std::optional<PortClaim>& claim);

}  // namespace corral::detail
