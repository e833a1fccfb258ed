#pragma once

#include <optional>
#include <string>
#include <vector>

#include "corral/cluster.h"

/// What the code inside an actor can learn about itself. Elsewhere these throw Error.

namespace corral {
namespace detail {

/// A new hold on the calling actor's group, which must be of this type.
Ref hold_own_group(std::string_view type);

}  // namespace detail

namespace this_actor {

int rank();
int group_size();

/// Its CUDA ordinal. Nothing if it has no GPU, or if the node is simulated.
std::optional<int> device();

/// Its group's GPUs, as nvidia-smi numbers them, in the order of their ordinals.
std::vector<int> gpus();

/// For spawning, finding and putting.
Cluster cluster();

/// A handle to give to others. An actor that keeps its own lives until it is stopped.
template <class T>
Handle<T> handle() {
  return detail::Access::make<Handle<T>>(detail::hold_own_group(detail::TableOf<T>::kName), rank());
}

}  // namespace this_actor
}  // namespace corral
