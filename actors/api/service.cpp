#include "actors/service.h"

#include <atomic>

#include <fmt/core.h>

#include "actors/api/cluster_state.h"
#include "actors/api/serve_call.h"
#include "actors/head/head.h"
#include "runtime/error.h"

namespace corral::detail {

Payload take_arguments(Endpoint& endpoint, CallFrame& frame) {
  // The caller holds these until it has our answer.
  if (!frame.arguments.refs.empty())
    endpoint.head().ask<answer::Done>(request::Retain{frame.arguments.refs});
  return {std::move(frame.arguments.bytes), adopt(endpoint, frame.arguments.refs)};
}

void serve_call(Endpoint& endpoint, IncomingCall call, void* actor,
                std::span<const Invoker> methods,
                const std::function<std::string(std::string)>& explain) {
  CallFrame& frame = call.frame;
  const auto responder = std::make_shared<Responder>(
      endpoint.shared_from_this(), std::move(call.sender), frame.caller, frame.id);
  try {
    if (frame.method >= methods.size()) throw DecodeError("the actor has no such method");
    const Payload arguments = take_arguments(endpoint, frame);
    methods[frame.method](actor, unpack(arguments).root(), responder);
  } catch (...) {
    responder->fail(explain ? explain(current_exception_message()) : current_exception_message());
  }
}

Service::Service(const Cluster& cluster, void* object, std::span<const Invoker> methods)
    : object_(object), methods_(methods) {
  static std::atomic<int> services = 0;
  const ClusterState& state = ClusterState::of(cluster);
  const std::string address =
      fmt::format("ipc://{}/service-{}.", state.head->folder().string(), ++services);
  state.endpoint->listen(address + "0");
  group_ = std::make_shared<Reference>(
      state.endpoint, state.endpoint->head().ask<answer::Created>(request::Host{address}).ref);
  state.endpoint->serve_as(group_->id(), 0);
}

bool Service::poll(Duration timeout) const {
  Endpoint& endpoint = group_->endpoint();
  std::optional<IncomingCall> call =
      endpoint.next_call(deadline_after(timeout), /*or_any_change=*/true);
  if (call) serve_call(endpoint, std::move(*call), object_, methods_);
  return call.has_value();
}

bool Service::take_changes() const { return group_->endpoint().take_outbound_change(); }

void Service::wake() const { group_->endpoint().wake(); }

}  // namespace corral::detail
