#pragma once

#include <exception>
#include <map>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "actors/peer/head_link.h"
#include "actors/peer/outbox.h"
#include "actors/protocol/messages.h"
#include "corral/detail/reference.h"

namespace corral::detail {

/// One call, shared by its Future and, until it is done, by Outbound. The Endpoint's lock guards
/// it.
struct PendingCall {
  std::shared_ptr<Endpoint> endpoint;
  RefId group = 0;  ///< 0 if no actor answers it, but the head or this process.
  int rank = 0;
  std::string_view actor;
  std::string_view method;

  CallId id = 0;
  std::string frame;  ///< Until it is sent.
  Attachments held;   ///< The callee and the arguments, until it is done.
  bool replied = false;
  bool is_watched = false;

  bool done = false;
  Payload result;
  std::exception_ptr error;

  std::string name() const;
};

/// The calls that a peer has made: held back until their group runs, sent in order, and completed
/// by a reply or by the group's death. Each is sent at most once.
class Outbound {
 public:
  /// The most unanswered calls from one peer to one actor.
  static constexpr std::size_t kWindow = 1024;

  Outbound(SocketSet& sockets, Outbox& outbox, const HeadLink& head)
      : sockets_(sockets), outbox_(outbox), head_(head) {}

  /// Says who the caller is, and so which callees are on its machine.
  void set_caller(PeerId caller) { caller_ = caller; }

  /// True the first time, when the caller must ask the head for the group's status.
  bool follow(RefId group) { return routes_.try_emplace(group).second; }

  /// Null until the head has sent it.
  const GroupStatus* status_of(RefId group) const;

  std::vector<SocketSet::Id> sockets_of(RefId group) const;
  bool has_room(RefId group, int rank) const;
  std::size_t count(const std::function<bool(const PendingCall&)>& wanted) const;

  void submit(const std::shared_ptr<PendingCall>& call);
  void cancel(PendingCall& call);

  /// Completes a call that has no group, unless it is done.
  void settle(PendingCall& call, Payload result);

  /// Has `take_finished` return the call's id once it is done.
  void watch(PendingCall& call);
  std::vector<CallId> take_finished() { return std::exchange(finished_, {}); }
  bool has_finished() const { return !finished_.empty(); }

  void on_reply(std::string_view frame);
  void on_lent(CallId id, Attachments refs);
  void on_changed(RefId group, const GroupStatus& status);
  void on_forgotten(RefId group);
  void fail_all(const std::string& cause);

 private:
  struct Callee {
    SocketSet::Id socket = 0;  ///< If it is on this machine.
    std::map<CallId, PendingCall*> calls;
  };
  struct Route {
    std::optional<GroupStatus> status;
    std::map<int, Callee> ranks;
  };

  void dispatch(const GroupStatus& status, Callee& callee, PendingCall& call);
  void send(const GroupStatus& status, int rank, Callee& callee, std::string frame);
  void complete(PendingCall& call, std::exception_ptr error = nullptr);

  SocketSet& sockets_;
  Outbox& outbox_;
  const HeadLink& head_;
  PeerId caller_ = 0;
  std::unordered_map<RefId, Route> routes_;
  std::unordered_map<CallId, std::shared_ptr<PendingCall>> calls_;
  std::vector<CallId> finished_;
};

}  // namespace corral::detail
