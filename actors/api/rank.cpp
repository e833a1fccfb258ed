#include "actors/rank.h"

#include <fmt/core.h>

#include "actors/api/cluster_state.h"
#include "actors/api/serve_call.h"
#include "runtime/error.h"
#include "runtime/text.h"
#include "scheduler/placement/device_errors.h"
#include "scheduler/topology/cuda.h"

namespace corral::detail {
namespace {

/// A process is at most one rank, for all of its life.
std::optional<RankContext>& context_slot() {
  static std::optional<RankContext> context;
  return context;
}

const ActorType& matching_type(const ActorTypes& types, const GroupSpec& spec) {
  const auto found = types.find(spec.type);
  if (found == types.end()) {
    throw Error(
        fmt::format("the program {} has not registered the actor {}; add registry.actor<{}>()",
                    spec.program.command.at(0), spec.type, spec.type));
  }
  // An untyped actor has no signature of its own, and its spec's is for those who find it by name.
  if (!found->second.signature.empty() && found->second.signature != spec.signature) {
    throw Error(
        fmt::format("the program {} has other constructor or method signatures for {} than its "
                    "caller; build both from the same source",
                    spec.program.command.at(0), spec.type));
  }
  return found->second;
}

}  // namespace

bool is_rank() { return context_slot().has_value(); }

const RankContext& current_rank() {
  const std::optional<RankContext>& context = context_slot();
  if (!context) throw Error("this_actor was used outside an actor");
  return *context;
}

bool told_to_quit() { return endpoint_of(current_rank().cluster).told_to_quit(); }

void end_helpers() { endpoint_of(current_rank().cluster).head().tell(request::EndHelpers{}); }

int run_rank(const ActorTypes& types, const std::string& encoded_arguments, Fd arena) {
  const auto own = decode<RankArguments>(encoded_arguments);
  const auto state = std::make_shared<ClusterState>();
  state->endpoint = std::make_shared<Endpoint>(own.head);
  Endpoint& endpoint = *state->endpoint;
  endpoint.listen(own.address + std::to_string(own.rank));
  answer::Joined joined;
  try {
    joined = endpoint.join({own.launch, own.rank});
  } catch (const Error&) {
    return 1;  // The group was ended while it started, and the driver knows why.
  }
  endpoint.serve_as(joined.group, own.rank);
  context_slot() = {Access::make<Cluster>(state),
                    joined.group,
                    joined.spec.type,
                    own.rank,
                    joined.placement,
                    std::move(arena),
                    own.head.parent_path(),
                    joined.spec.helpers};
  const auto explain = [&](const std::string& message) {
    const std::optional<std::string> note = ordinal_note(message, joined.placement, own.rank);
    return note ? message + "\nnote: " + *note : message;
  };

  const ActorType* type = nullptr;
  std::shared_ptr<void> actor;
  std::string stage = "was refused";
  try {
    const Payload arguments{joined.spec.arguments.bytes,
                            adopt(endpoint, joined.spec.arguments.refs)};
    type = &matching_type(types, joined.spec);
    verify_devices(joined.placement);
    stage = "threw in its constructor";
    actor = type->create(unpack(arguments).root());
  } catch (...) {
    constexpr std::size_t kLongestCause = 16384;
    const std::string cause =
        fmt::format("rank {} {}: {}", own.rank, stage,
                    explain(current_exception_message().substr(0, kLongestCause)));
    endpoint.head().ask<answer::Done>(request::End{joined.group, GroupStatus::End::died, cause});
    return 1;
  }
  while (std::optional<IncomingCall> call = endpoint.next_call(kNever)) {
    serve_call(endpoint, std::move(*call), actor.get(), type->methods, explain);
  }
  const TimePoint before_the_kill = deadline_after(kGrace * 0.9);
  actor.reset();
  if (const std::size_t lost = endpoint.finish_calls(before_the_kill)) {
    fmt::print(stderr, "corral: {} ends with {} of its own unanswered, which may never run\n",
               joined.spec.type, count_of(static_cast<std::int64_t>(lost), "call"));
  }
  return 0;
}

void verify_devices(const Placement& placement) {
  if (placement.simulated || placement.gpus.empty()) return;
  const CudaDevices seen = list_cuda_devices();
  if (!seen.failure.empty()) throw Error("CUDA does not work in this process: " + seen.failure);
  std::vector<std::string> expected;
  std::vector<std::string> actual;
  for (const Gpu& gpu : placement.gpus) expected.push_back(gpu.uuid);
  for (const CudaDevice& device : seen.by_ordinal) actual.push_back(device.uuid);
  // Drivers differ in which UUID they give for a slice, so it is known by its GPU's address.
  const Gpu& first = placement.gpus[0];
  const bool is_the_slice =
      first.slice && actual.size() == 1 && seen.by_ordinal[0].pci.to_string() == first.pci_address;
  if (actual == expected || is_the_slice) return;
  throw Error(
      fmt::format("it was given {}, but CUDA shows it {}; something in the program changed "
                  "CUDA_VISIBLE_DEVICES, or a GPU has gone",
                  join(expected), join(actual)));
}

}  // namespace corral::detail
