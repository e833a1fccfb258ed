#include "actors/untyped.h"

#include "actors/api/cluster_state.h"
#include "actors/api/serve_call.h"
#include "actors/head/head.h"
#include "actors/rank.h"
#include "corral/this_actor.h"
#include "runtime/error.h"

namespace corral::detail {
namespace {

/// Nothing if its caller has died, and its arguments have been freed.
std::optional<ReceivedCall> receive(Endpoint& endpoint, IncomingCall call) {
  CallFrame& frame = call.frame;
  auto responder = std::make_shared<Responder>(endpoint.shared_from_this(), std::move(call.sender),
                                               frame.caller, frame.id);
  try {
    return ReceivedCall{frame.caller, frame.id, take_arguments(endpoint, frame), responder};
  } catch (const Error& error) {
    responder->fail(error.what());
    return std::nullopt;
  }
}

}  // namespace

std::shared_ptr<Endpoint> shared_endpoint_of(const Cluster& cluster) {
  return ClusterState::of(cluster).endpoint;
}

FoundGroup find_group(Endpoint& endpoint, const std::string& name) {
  auto found = endpoint.head().ask<answer::Found>(request::Find{name});
  return {std::make_shared<Reference>(endpoint.shared_from_this(), found.group),
          std::move(found.signature), found.size};
}

Call submit_unbounded(const Ref& group, int rank, std::string_view actor, std::string_view method,
                      Payload arguments) {
  Call call = call_to(group, rank, actor, method);
  group->endpoint().submit(call, 0, std::move(arguments), /*is_bounded=*/false);
  return call;
}

void follow_up(const Call& call, Payload arguments) {
  if (const Ref callee = call->endpoint->callee_of(*call))
    submit_unbounded(callee, call->rank, call->actor, call->method, std::move(arguments));
}

Call open_call(Endpoint& endpoint) {
  Call call = std::make_shared<PendingCall>(
      PendingCall{.endpoint = endpoint.shared_from_this(), .actor = "corral", .method = "get"});
  endpoint.expect(call);
  return call;
}

void settle(const Call& call, Payload result) { call->endpoint->settle(*call, std::move(result)); }

std::uint64_t id_of(const Call& call) { return call->id; }

bool is_done(const Call& call) { return call->endpoint->is_done(*call); }

std::string why_waiting(const Call& call) { return call->endpoint->why_waiting(*call); }

void watch(const Call& call) { call->endpoint->watch(*call); }

std::vector<std::uint64_t> take_finished(Endpoint& endpoint, bool waits) {
  return endpoint.take_finished(waits);
}

Ref make_promise(Endpoint& endpoint) {
  return std::make_shared<Reference>(endpoint.shared_from_this(),
                                     endpoint.head().ask<answer::Created>(request::Promise{}).ref);
}

void fulfil(const Ref& promise, const Payload& value) {
  Endpoint& endpoint = promise->endpoint();
  endpoint.head().tell(request::Fulfil{promise->id(), {value.bytes, ids_of(endpoint, value.refs)}});
}

Call await(const Ref& promise) {
  Endpoint& endpoint = promise->endpoint();
  Call call = std::make_shared<PendingCall>(PendingCall{.endpoint = endpoint.shared_from_this(),
                                                        .actor = "corral",
                                                        .method = "get",
                                                        .held = {promise}});
  endpoint.expect(call);
  endpoint.head().tell(request::Await{promise->id(), call->id});
  return call;
}

std::optional<ReceivedCall> next_call() {
  Endpoint& endpoint = endpoint_of(current_rank().cluster);
  while (std::optional<IncomingCall> call = endpoint.next_call(kNever)) {
    if (auto received = receive(endpoint, *std::move(call))) return received;
  }
  return std::nullopt;
}

std::vector<ReceivedCall> next_calls(std::size_t most, Duration timeout) {
  Endpoint& endpoint = endpoint_of(current_rank().cluster);
  std::vector<ReceivedCall> calls;
  do {
    std::optional<IncomingCall> call =
        endpoint.next_call(deadline_after(timeout), /*or_any_change=*/true);
    if (!call) break;
    if (auto received = receive(endpoint, *std::move(call))) calls.push_back(*std::move(received));
  } while (calls.size() < most && endpoint.has_call());
  return calls;
}

Ref own_group() { return hold_own_group(current_rank().type); }

std::filesystem::path folder_of(const Cluster& cluster) {
  const std::unique_ptr<Head>& head = ClusterState::of(cluster).head;
  return head ? head->folder() : current_rank().folder;
}

}  // namespace corral::detail
