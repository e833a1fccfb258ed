#pragma once

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <thread>

#include "actors/peer/head_link.h"
#include "actors/peer/outbound.h"

namespace corral::detail {

/// A wait for resources that lasts longer than this prints its reason.
inline constexpr Seconds kQuietWait{1};

struct IncomingCall {
  std::string sender;  ///< Empty if it was relayed.
  CallFrame frame;
};

/// One process's end of the cluster: the calls it makes, the calls it serves, and its link to the
/// head. Any thread may use it.
///
/// There is no dispatcher thread, which would add two wake-ups to every round trip. Whichever
/// thread has to wait reads the sockets for all, and the others wait on it.
///
/// Such a thread also sends what the Outbox has queued. In case none comes to wait, a *sender*
/// thread is woken to do so, and runs as soon as a core is free. So no message waits for another.
class Endpoint : public std::enable_shared_from_this<Endpoint> {
 public:
  explicit Endpoint(const std::filesystem::path& head_socket) : head_(head_socket) {}
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint() { close(); }

  /// Call it once, before anything but `listen`.
  answer::Joined join(const request::Join& request);

  /// Fails all pending calls. Handles and objects may outlive this, and then throw when used.
  void close();

  HeadLink& head() { return head_; }
  void release(RefId ref) const noexcept;

  /// If `is_bounded`, it blocks while the callee's window is full.
  void submit(const std::shared_ptr<PendingCall>& call, std::uint32_t method, Payload arguments,
              bool is_bounded = true);
  void cancel(PendingCall& call);

  /// Begins a call that has no group. The head's reply to its id completes it, or else `settle`.
  void expect(const std::shared_ptr<PendingCall>& call);
  void settle(PendingCall& call, Payload result);
  bool is_done(const PendingCall& call);

  /// Null once the call is done, or if it has no group.
  Ref callee_of(const PendingCall& call);

  /// Has `take_finished` return the call's id once it is done.
  void watch(PendingCall& call);

  /// The watched calls that have finished since the last time, oldest first. If `waits`, there is
  /// at least one, unless the endpoint has closed.
  std::vector<CallId> take_finished(bool waits);

  /// The indexes of the calls that are done, once `count` are, or the deadline has passed, or (if
  /// `until_error`) one has failed.
  std::vector<std::size_t> wait(std::span<const std::shared_ptr<PendingCall>> calls,
                                std::size_t count, TimePoint deadline, bool until_error = false);

  /// Waits for the calls made to other groups, and returns how many are still unanswered.
  std::size_t finish_calls(TimePoint deadline);

  /// Waits for any call whose arguments hold references. False if there is none, or at the
  /// deadline.
  bool finish_a_call_with_refs(TimePoint deadline);

  /// Whether this process is a rank of `group`.
  bool belongs_to(RefId group);

  /// Empty unless the call is held back until its actor is placed.
  std::string why_waiting(const PendingCall& call);

  /// The group's status, once it has reached `phase` or the deadline has passed.
  GroupStatus status_of(RefId group, GroupStatus::Phase phase, TimePoint deadline);

  void listen(const std::string& address);

  /// Says which actor the calling thread serves, so that its waits on itself can be refused.
  void serve_as(RefId group, int rank);

  /// The oldest call. Nothing at the deadline, once told to quit, or (if `or_any_change`) when a
  /// call of this peer's has completed or a group has changed since the last time.
  std::optional<IncomingCall> next_call(TimePoint deadline, bool or_any_change = false);
  bool has_call();
  void reply(const std::string& sender, PeerId caller, const ReplyFrame& frame);

  /// Whether this rank has been told to finish its call and exit.
  bool told_to_quit();

  /// Whether a reply or a notice has come since the last time.
  bool take_outbound_change();

  /// Counts as a change for `next_call`.
  void wake();

 private:
  using Lock = std::unique_lock<std::mutex>;

  template <class Condition>
  bool wait_until(Lock& lock, TimePoint deadline, Condition condition);
  std::vector<SocketSet::Id> spin_then_wait(TimePoint deadline);
  void poll(Lock& lock, TimePoint deadline);
  void read_sockets();
  void on_incoming(const std::string& sender, std::string_view bytes, PeerId relayed_from = 0);
  void after_sending();
  void send_queued();
  void send_reply(const std::string& sender, PeerId caller, std::string frame);
  void on_notice(const Notice& notice);
  void announce_change();
  void follow(RefId group);
  bool is_own_actor(RefId group, int rank) const;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool polling_ = false;
  bool last_wait_was_quick_ = false;  ///< Belongs to the thread that polls.
  bool has_unseen_change_ = false;
  bool outbound_changed_ = false;
  bool quitting_ = false;
  bool closed_ = false;
  PeerId id_ = 0;
  CallId last_call_ = 0;
  SocketSet sockets_;
  Outbox outbox_{sockets_};
  Outbound outbound_{sockets_, outbox_, head_};
  SocketSet::Id listening_ = 0;
  std::deque<IncomingCall> inbox_;
  TimePoint last_read_;
  std::tuple<RefId, int, std::thread::id> served_;
  pid_t process_ = ::getpid();
  std::condition_variable wake_sender_;
  bool sender_is_due_ = false;
  std::thread sender_;  ///< Started when it is first needed.
  HeadLink head_;
};

}  // namespace corral::detail
