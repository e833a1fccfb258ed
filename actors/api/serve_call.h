#pragma once

#include <functional>
#include <span>
#include <string>

#include "actors/peer/endpoint.h"
#include "corral/detail/actor_type.h"

namespace corral::detail {

/// Runs one call on `actor` and answers it. `explain` may add to the message of an exception.
void serve_call(Endpoint& endpoint, IncomingCall call, void* actor,
                std::span<const Invoker> methods,
                const std::function<std::string(std::string)>& explain = {});

}  // namespace corral::detail
