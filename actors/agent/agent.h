#pragma once

namespace corral::detail {

/// The life of an agent, which srun starts on each node of an allocation. It is the head's arm
/// there: it runs the node's Node, holds the buffers that its ranks make, and carries their link to
/// the head. When the head is gone or silent, it kills all that it has started.
[[noreturn]] void run_agent();

}  // namespace corral::detail
