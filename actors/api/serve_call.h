#pragma once

#include <functional>
#include <span>
#include <string>

#include "actors/peer/endpoint.h"
#include "corral/detail/actor_type.h"
#include "corral/future.h"

namespace corral::detail {

/// A call that has yet to be submitted. The names must outlive it.
Call call_to(const Ref& group, int rank, std::string_view actor, std::string_view method);

/// Takes the arguments out of the frame, with holds of this process's own on their references.
Payload take_arguments(Endpoint& endpoint, CallFrame& frame);

/// Runs one call on `actor` and answers it. `explain` may add to the message of an exception.
void serve_call(Endpoint& endpoint, IncomingCall call, void* actor,
                std::span<const Invoker> methods,
                const std::function<std::string(std::string)>& explain = {});

}  // namespace corral::detail
