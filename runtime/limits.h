#pragma once

#include <cstddef>
#include <string_view>

/// Finds out, before it matters, whether the machine has the descriptors and processes for some
/// work. ZeroMQ aborts when it runs out of either, so it cannot be left to find that out.

namespace corral::detail {

/// Each object and each rank takes a descriptor, and the usual soft limit is 1,024.
void raise_descriptor_limit();

/// Throws MachineFault unless this process can open `count` more. `purpose` follows "for".
void require_descriptors(std::size_t count, std::string_view purpose);

/// Throws MachineFault unless `count` more threads or processes can start. It finds out by starting
/// threads, since the limit may be the user's, a cgroup's or the kernel's.
void require_tasks(std::size_t count, std::string_view purpose);

}  // namespace corral::detail
