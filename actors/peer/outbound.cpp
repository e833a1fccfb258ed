#include "actors/peer/outbound.h"

#include <algorithm>

#include <fmt/core.h>

#include "corral/actor_errors.h"

namespace corral::detail {
namespace {

using Phase = GroupStatus::Phase;

std::exception_ptr error_for(const PendingCall& call, const GroupStatus& status) {
  if (status.end == GroupStatus::End::infeasible)
    return std::make_exception_ptr(Infeasible(call.name() + ": its actor " + status.detail));
  if (status.end == GroupStatus::End::timed_out)
    return std::make_exception_ptr(NotPlaced(call.name(), status.detail));
  return std::make_exception_ptr(ActorDied(call.name(), status.detail));
}

std::exception_ptr cancellation_of(const PendingCall& call) {
  return std::make_exception_ptr(Cancelled(call.name() + " was cancelled before it started"));
}

}  // namespace

std::string PendingCall::name() const {
  return rank == 0 ? fmt::format("{}::{}", actor, method)
                   : fmt::format("{}::{} on rank {}", actor, method, rank);
}

const GroupStatus* Outbound::status_of(RefId group) const {
  const std::optional<GroupStatus>& status = routes_.at(group).status;
  return status ? &*status : nullptr;
}

std::vector<SocketSet::Id> Outbound::sockets_of(RefId group) const {
  std::vector<SocketSet::Id> sockets;
  for (const auto& entry : routes_.at(group).ranks) sockets.push_back(entry.second.socket);
  return sockets;
}

bool Outbound::has_room(RefId group, int rank) const {
  const auto& ranks = routes_.at(group).ranks;
  const auto callee = ranks.find(rank);
  return callee == ranks.end() || callee->second.calls.size() < kWindow;
}

std::size_t Outbound::count(const std::function<bool(const PendingCall&)>& wanted) const {
  return std::ranges::count_if(calls_, [&](const auto& entry) { return wanted(*entry.second); });
}

void Outbound::submit(const std::shared_ptr<PendingCall>& call) {
  calls_.emplace(call->id, call);
  if (call->group == 0) return;
  Route& route = routes_.at(call->group);
  Callee& callee = route.ranks[call->rank];
  callee.calls.emplace_hint(callee.calls.end(), call->id, call.get());
  if (route.status) dispatch(*route.status, callee, *call);
}

void Outbound::cancel(PendingCall& call) {
  if (call.done || call.group == 0) return;
  if (Route& route = routes_.at(call.group); call.frame.empty() && route.status) {
    send(*route.status, call.rank, route.ranks.at(call.rank),
         encode(ToCallee(CancelFrame{call.id})));
  } else {
    complete(call, cancellation_of(call));
  }
}

void Outbound::settle(PendingCall& call, Payload result) {
  if (call.done) return;
  call.result = std::move(result);
  complete(call);
}

void Outbound::watch(PendingCall& call) {
  call.is_watched = true;
  if (call.done) finished_.push_back(call.id);
}

void Outbound::on_reply(std::string_view frame) {
  auto reply = decode<ReplyFrame>(frame);
  const auto found = calls_.find(reply.id);
  if (found == calls_.end()) return;
  PendingCall& call = *found->second;
  if (reply.outcome == ReplyFrame::Outcome::threw) {
    complete(call, std::make_exception_ptr(RemoteError(call.name(), std::move(reply.bytes))));
  } else if (reply.outcome == ReplyFrame::Outcome::cancelled) {
    complete(call, cancellation_of(call));
  } else {
    call.replied = true;
    call.result.bytes = std::move(reply.bytes);
    if (!reply.lends_refs || !call.result.refs.empty()) complete(call);
  }
}

void Outbound::on_lent(CallId id, Attachments refs) {
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  found->second->result.refs = std::move(refs);
  if (found->second->replied) complete(*found->second);
}

void Outbound::on_changed(RefId group, const GroupStatus& status) {
  Route& route = routes_.at(group);
  route.status = status;
  for (auto& [rank, callee] : route.ranks) {
    if (status.phase != Phase::running) sockets_.close(std::exchange(callee.socket, 0));
    for (auto next = callee.calls.begin(); next != callee.calls.end();)
      dispatch(status, callee, *(next++)->second);
  }
}

void Outbound::on_forgotten(RefId group) { routes_.erase(group); }

void Outbound::fail_all(const std::string& cause) {
  for (const auto& [group, route] : routes_) {
    const bool has_own_cause = route.status && route.status->phase >= Phase::ending;
    GroupStatus status = has_own_cause
                             ? *route.status
                             : GroupStatus{.end = GroupStatus::End::stopped, .detail = cause};
    status.phase = Phase::ended;
    on_changed(group, status);
  }
  while (!calls_.empty()) {
    PendingCall& call = *calls_.begin()->second;
    complete(call, std::make_exception_ptr(ActorDied(call.name(), cause)));
  }
}

/// Sends, holds back or fails a call, as the group's status demands.
void Outbound::dispatch(const GroupStatus& status, Callee& callee, PendingCall& call) {
  const bool sent = call.frame.empty();
  if (status.phase >= Phase::ending || (sent && status.phase != Phase::running)) {
    complete(call, error_for(call, status));
  } else if (!sent && status.phase == Phase::running) {
    send(status, call.rank, callee, std::exchange(call.frame, {}));
  }
}

void Outbound::send(const GroupStatus& status, int rank, Callee& callee, std::string frame) {
  if (const PeerId peer = status.peers.at(rank); agent_of(peer) != agent_of(caller_)) {
    head_.tell(request::Relay{peer, /*is_reply=*/false, std::move(frame)});
    return;
  }
  if (callee.socket == 0) callee.socket = sockets_.connect(status.address + std::to_string(rank));
  outbox_.send(callee.socket, "", frame);
}

void Outbound::complete(PendingCall& call, std::exception_ptr error) {
  call.done = true;
  call.error = std::move(error);
  call.held.clear();
  if (call.is_watched) finished_.push_back(call.id);
  if (call.group != 0) routes_.at(call.group).ranks.at(call.rank).calls.erase(call.id);
  const CallId id = call.id;  // Erasing may destroy the call.
  calls_.erase(id);
}

}  // namespace corral::detail
