#include "corral/handle.h"

#include "actors/api/serve_call.h"
#include "actors/driver.h"

namespace corral::detail {
namespace {

using Phase = GroupStatus::Phase;

const Reference& reference_of(const GroupHold& group) {
  return require(Access::ref_of(group), "handle");
}

void end_and_wait(const GroupHold& group, const std::string& cause, std::optional<Duration> grace) {
  begin_end(group, cause, grace);
  const Reference& ref = reference_of(group);
  if (!ref.endpoint().belongs_to(ref.id()))
    ref.endpoint().status_of(ref.id(), Phase::ended, kNever);
}

}  // namespace

Call call_to(const Ref& group, int rank, std::string_view actor, std::string_view method) {
  return std::make_shared<PendingCall>(PendingCall{.endpoint = group->endpoint().shared_from_this(),
                                                   .group = group->id(),
                                                   .rank = rank,
                                                   .actor = actor,
                                                   .method = method,
                                                   .held = {group}});
}

Call submit(const Ref& group, int rank, const MethodName& method, Payload arguments) {
  Call call = call_to(group, rank, method.actor, method.method);
  group->endpoint().submit(call, method.index, std::move(arguments));
  return call;
}

std::string GroupHold::waiting_for() const {
  const GroupStatus status = status_of(*this);
  return status.phase == Phase::waiting ? status.detail : "";
}

std::vector<int> GroupHold::gpus() const {
  const GroupStatus status = status_of(*this);
  return status.placement && status.phase != Phase::waiting ? numbers_of(status.placement->gpus)
                                                            : std::vector<int>();
}

void GroupHold::stop() const { end_and_wait(*this, "it was stopped", kGrace); }

void GroupHold::kill() const {
  end_and_wait(*this, "it was killed by a call to kill()", std::nullopt);
}

GroupStatus status_of(const GroupHold& group) {
  const Reference& ref = reference_of(group);
  return ref.endpoint().status_of(ref.id(), Phase::waiting, kNever);
}

void begin_end(const GroupHold& group, const std::string& cause, std::optional<Duration> grace) {
  const Reference& ref = reference_of(group);
  ref.endpoint().head().tell(request::End{ref.id(), GroupStatus::End::stopped, cause, grace});
}

void restart_group(const Ref& group, const std::string& cause) {
  group->endpoint().head().ask<answer::Done>(request::Restart{group->id(), cause});
}

void shrink_group(const GroupHold& group, const Resources& resources) {
  const Reference& ref = reference_of(group);
  ref.endpoint().head().tell(
      request::Shrink{ref.id(), resources.gpu_share, resources.memory_bytes});
}

void end_as_failed(const GroupHold& group, const std::string& cause) {
  const Reference& ref = reference_of(group);
  ref.endpoint().head().tell(request::End{ref.id(), GroupStatus::End::died, cause});
}

}  // namespace corral::detail
