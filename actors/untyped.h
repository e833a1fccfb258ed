#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "actors/driver.h"

/// Actors for a language that does its own typing: names, bytes and references. Such an actor's
/// ActorType has no signature and no methods, and its `create` serves calls until it is to quit.

namespace corral::detail {

struct FoundGroup {
  Ref group;
  std::string signature;
  int size = 0;
};

/// It outlives the cluster, after whose end it only throws.
std::shared_ptr<Endpoint> shared_endpoint_of(const Cluster& cluster);

/// Throws InvalidInput if no actor has that name.
FoundGroup find_group(Endpoint& endpoint, const std::string& name);

/// Starts a call, and never blocks. The names must outlive it.
Call submit_unbounded(const Ref& group, int rank, std::string_view actor, std::string_view method,
                      Payload arguments);

/// Sends another call to the callee of one that is not done yet, and drops its answer.
void follow_up(const Call& call, Payload arguments);

/// A call that only `settle` completes.
Call open_call(Endpoint& endpoint);
void settle(const Call& call, Payload result);

/// Differs for every call of one process.
std::uint64_t id_of(const Call& call);
bool is_done(const Call& call);

/// Empty unless the call waits for its actor to be placed.
std::string why_waiting(const Call& call);

/// Has `take_finished` return the call's id once it is done.
void watch(const Call& call);

/// The watched calls that have finished since the last time. If `waits`, there is at least one,
/// unless the cluster has shut down.
std::vector<std::uint64_t> take_finished(Endpoint& endpoint, bool waits);

/// A promise can be sent to other processes before this one has given it its value. If this one
/// ends first, their calls for it throw RemoteError.
Ref make_promise(Endpoint& endpoint);
void fulfil(const Ref& promise, const Payload& value);
Call await(const Ref& promise);

/// A call to this rank, which may be answered later and from any thread. If it is destroyed first,
/// the caller gets an error.
struct ReceivedCall {
  std::uint64_t caller = 0;
  std::uint64_t id = 0;  ///< As `id_of` gives it to the caller.
  Payload arguments;
  std::shared_ptr<Responder> responder;
};

/// This rank's oldest call. Nothing once it is told to quit.
std::optional<ReceivedCall> next_call();

/// Up to `most` of this rank's calls. If there is none, it first waits until one comes, one of its
/// own finishes, or the timeout passes.
std::vector<ReceivedCall> next_calls(std::size_t most, Duration timeout);

/// A hold on this rank's own group.
Ref own_group();

/// The cluster's private folder on this machine.
std::filesystem::path folder_of(const Cluster& cluster);

}  // namespace corral::detail
