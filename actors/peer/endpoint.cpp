#include "actors/peer/endpoint.h"

#include <sched.h>

#include <algorithm>

#include <fmt/core.h>

#include "runtime/error_stream.h"
#include "runtime/overloaded.h"

namespace corral::detail {
namespace {

constexpr const char* kShutDown = "the cluster shut down";

[[noreturn]] void throw_self_wait(const PendingCall& call) {
  throw Error(
      fmt::format("{}: an actor cannot wait for a call to itself, which runs only after the "
                  "current one returns; call the method directly, or do not wait",
                  call.name()));
}

}  // namespace

answer::Joined Endpoint::join(const request::Join& request) {
  head_.start({.on_notice = [this](const Notice& notice) { on_notice(notice); },
               .on_tick =
                   [this] {
                     // Completes calls that nobody waits for, and reads cancellations during a long
                     // call.
                     Lock lock(mutex_);
                     if (listening_ != 0 && sockets_.restore_address(listening_)) announce_change();
                     if (!polling_) poll(lock, Clock::now());
                   },
               .on_closed =
                   [this] {
                     const Lock lock(mutex_);
                     closed_ = quitting_ = true;
                     outbound_.fail_all(kShutDown);
                     wake_sender_.notify_one();
                     announce_change();
                   }});
  auto joined = head_.ask<answer::Joined>(request);
  const Lock lock(mutex_);
  outbound_.set_caller(id_ = joined.peer);
  return joined;
}

void Endpoint::close() {
  head_.close();
  if (sender_.joinable()) sender_.join();
}

void Endpoint::release(RefId ref) const noexcept {
  if (::getpid() != process_) return;  // A forked child holds nothing.
  try {
    head_.tell(request::Release{ref});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "corral: an object or actor stays until this process exits: %s\n",
                 error.what());
  }
}

void Endpoint::submit(const std::shared_ptr<PendingCall>& call, std::uint32_t method,
                      Payload arguments, bool is_bounded) {
  CallFrame frame{.caller = id_,
                  .method = method,
                  .arguments = {std::move(arguments.bytes), ids_of(*this, arguments.refs)}};
  call->held.insert(call->held.end(), arguments.refs.begin(), arguments.refs.end());
  Lock lock(mutex_);
  follow(call->group);
  const auto has_room = [&] { return !is_bounded || outbound_.has_room(call->group, call->rank); };
  if (!has_room() && is_own_actor(call->group, call->rank)) throw_self_wait(*call);
  if (!has_room() && !wait_until(lock, deadline_after(kQuietWait), has_room)) {
    const GroupStatus* status = outbound_.status_of(call->group);
    const bool unplaced = status != nullptr && status->phase == GroupStatus::Phase::waiting;
    if (unplaced)
      fmt::print(stderr, "corral: {} waits for its actor to be placed: {}\n", call->name(),
                 status->detail);
    wait_until(lock, kNever, has_room);
  }
  frame.id = call->id = ++last_call_;
  call->frame = encode(ToCallee(std::move(frame)));
  outbound_.submit(call);
  after_sending();
}

void Endpoint::cancel(PendingCall& call) {
  const Lock lock(mutex_);
  outbound_.cancel(call);
  outbox_.flush();
  announce_change();
}

void Endpoint::expect(const std::shared_ptr<PendingCall>& call) {
  const Lock lock(mutex_);
  call->id = ++last_call_;
  outbound_.submit(call);
  if (closed_) outbound_.fail_all(kShutDown);
}

void Endpoint::settle(PendingCall& call, Payload result) {
  const Lock lock(mutex_);
  outbound_.settle(call, std::move(result));
  announce_change();
}

bool Endpoint::is_done(const PendingCall& call) {
  const Lock lock(mutex_);
  return call.done;
}

Ref Endpoint::callee_of(const PendingCall& call) {
  const Lock lock(mutex_);
  return call.done || call.group == 0 ? nullptr : std::static_pointer_cast<Reference>(call.held[0]);
}

void Endpoint::watch(PendingCall& call) {
  const Lock lock(mutex_);
  outbound_.watch(call);
  if (call.done) announce_change();
}

std::vector<CallId> Endpoint::take_finished(bool waits) {
  Lock lock(mutex_);
  if (waits) wait_until(lock, kNever, [&] { return closed_ || outbound_.has_finished(); });
  return outbound_.take_finished();
}

std::vector<std::size_t> Endpoint::wait(std::span<const std::shared_ptr<PendingCall>> calls,
                                        std::size_t count, TimePoint deadline, bool until_error) {
  Lock lock(mutex_);
  const auto is_own = [&](const auto& call) {
    return !call->done && is_own_actor(call->group, call->rank);
  };
  if (calls.size() - std::ranges::count_if(calls, is_own) < count && deadline > Clock::now()) {
    throw_self_wait(**std::ranges::find_if(calls, is_own));
  }
  std::vector<std::size_t> done;
  wait_until(lock, deadline, [&] {
    done.clear();
    bool failed = false;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (calls[i]->done) done.push_back(i);
      failed = failed || calls[i]->error;
    }
    return done.size() >= count || (until_error && failed);
  });
  return done;
}

std::size_t Endpoint::finish_calls(TimePoint deadline) {
  Lock lock(mutex_);
  outbox_.flush();
  const auto unanswered = [&] {
    return outbound_.count(
        [&](const PendingCall& call) { return call.group != std::get<0>(served_); });
  };
  wait_until(lock, deadline, [&] { return unanswered() == 0; });
  return unanswered();
}

bool Endpoint::finish_a_call_with_refs(TimePoint deadline) {
  Lock lock(mutex_);
  // Every call holds its callee.
  const auto holding = [&] {
    return outbound_.count([](const PendingCall& call) { return call.held.size() > 1; });
  };
  const std::size_t before = holding();
  return before > 0 && wait_until(lock, deadline, [&] { return holding() < before; });
}

bool Endpoint::belongs_to(RefId group) {
  const Lock lock(mutex_);
  return std::get<0>(served_) == group;
}

std::string Endpoint::why_waiting(const PendingCall& call) {
  const Lock lock(mutex_);
  const GroupStatus* status =
      call.done || call.group == 0 ? nullptr : outbound_.status_of(call.group);
  return status != nullptr && status->phase == GroupStatus::Phase::waiting ? status->detail : "";
}

GroupStatus Endpoint::status_of(RefId group, GroupStatus::Phase phase, TimePoint deadline) {
  Lock lock(mutex_);
  follow(group);
  wait_until(lock, kNever, [&] { return outbound_.status_of(group) != nullptr; });
  wait_until(lock, deadline, [&] { return outbound_.status_of(group)->phase >= phase; });
  return *outbound_.status_of(group);
}

void Endpoint::listen(const std::string& address) {
  const Lock lock(mutex_);
  sockets_.close(listening_);
  inbox_.clear();
  listening_ = sockets_.listen(address);
  announce_change();
}

void Endpoint::serve_as(RefId group, int rank) {
  const Lock lock(mutex_);
  served_ = {group, rank, std::this_thread::get_id()};
}

std::optional<IncomingCall> Endpoint::next_call(TimePoint deadline, bool or_any_change) {
  Lock lock(mutex_);
  // A cancellation may have come for the call at the front. Looking costs more than a short call.
  constexpr std::chrono::microseconds kRereadAfter{200};
  if (!inbox_.empty() && Clock::now() - last_read_ > kRereadAfter) {
    sockets_.mark_unread(listening_);
    read_sockets();
  }
  wait_until(lock, deadline,
             [&] { return quitting_ || !inbox_.empty() || (or_any_change && has_unseen_change_); });
  has_unseen_change_ = false;
  if (quitting_ || inbox_.empty()) return std::nullopt;
  IncomingCall call = std::move(inbox_.front());
  inbox_.pop_front();
  return call;
}

bool Endpoint::has_call() {
  const Lock lock(mutex_);
  return !inbox_.empty();
}

void Endpoint::reply(const std::string& sender, PeerId caller, const ReplyFrame& frame) {
  std::string bytes = encode(frame);
  const Lock lock(mutex_);
  send_reply(sender, caller, std::move(bytes));
}

void Endpoint::send_reply(const std::string& sender, PeerId caller, std::string frame) {
  if (sender.empty()) {
    head_.tell(request::Relay{caller, /*is_reply=*/true, std::move(frame)});
    return;
  }
  outbox_.send(listening_, sender, frame);
  after_sending();
}

void Endpoint::after_sending() {
  if (quitting_) outbox_.flush();  // The process may be gone before the sender runs.
  if (polling_ && sockets_.has_unread()) sockets_.poller().wake();
  if (!outbox_.has_queued() || std::exchange(sender_is_due_, true)) return;
  if (!sender_.joinable()) sender_ = std::thread([this] { send_queued(); });
  wake_sender_.notify_one();
}

/// The sender thread.
void Endpoint::send_queued() {
  // With this policy it does not take the core from the thread that woke it, which may well be
  // about to queue more.
  const sched_param priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &priority);
  Lock lock(mutex_);
  while (!closed_) {
    sender_is_due_ = false;
    try {
      outbox_.flush();
    } catch (const std::exception& error) {
      queue_for_stderr(fmt::format("corral: cannot send to an actor: {}\n", error.what()));
    }
    if (polling_ && sockets_.has_unread()) sockets_.poller().wake();
    wake_sender_.wait(lock, [&] { return sender_is_due_ || closed_; });
  }
}

bool Endpoint::told_to_quit() {
  const Lock lock(mutex_);
  return quitting_;
}

bool Endpoint::take_outbound_change() {
  const Lock lock(mutex_);
  return std::exchange(outbound_changed_, false);
}

void Endpoint::wake() {
  const Lock lock(mutex_);
  announce_change();
}

template <class Condition>
bool Endpoint::wait_until(Lock& lock, TimePoint deadline, Condition condition) {
  for (bool expired = false; !condition();) {
    if (expired) return false;
    outbox_.end_burst();
    if (sockets_.has_unread()) {
      read_sockets();
      continue;
    }
    expired = Clock::now() >= deadline;  // Then this is one last look.
    if (!polling_) {
      poll(lock, deadline);
    } else if (!expired) {
      changed_.wait_for(lock,
                        std::min<Clock::duration>(deadline - Clock::now(), std::chrono::hours(1)));
    }
  }
  return true;
}

/// A core that has gone idle is slow to wake. So while answers come quickly, this stays awake for
/// the next, and gives way to any other thread.
std::vector<SocketSet::Id> Endpoint::spin_then_wait(TimePoint deadline) {
  constexpr std::chrono::microseconds kQuick{400};
  const TimePoint quick = Clock::now() + kQuick;
  const TimePoint awake_until = last_wait_was_quick_ ? std::min(quick, deadline) : TimePoint();
  std::optional<std::vector<SocketSet::Id>> ready;
  while (!ready && Clock::now() < awake_until) {
    ::sched_yield();
    ready = sockets_.poller().poll();
  }
  if (ready) return std::move(*ready);
  std::vector<SocketSet::Id> woken = sockets_.poller().wait(deadline);
  if (deadline > quick) last_wait_was_quick_ = Clock::now() < quick;
  return woken;
}

void Endpoint::poll(Lock& lock, TimePoint deadline) {
  polling_ = true;
  lock.unlock();
  const std::vector<SocketSet::Id> ready = spin_then_wait(deadline);
  lock.lock();
  polling_ = false;
  for (const SocketSet::Id socket : ready) sockets_.mark_unread(socket);
  read_sockets();
  changed_.notify_all();  // Another waiter may now have to poll.
}

void Endpoint::read_sockets() {
  bool any = false;
  sockets_.read([&](SocketSet::Id socket, const Frame& frame) {
    any = true;
    outbound_changed_ = outbound_changed_ || socket != listening_;
    try {
      for (std::string_view rest = frame.bytes; !rest.empty();) {
        if (socket == listening_) {
          on_incoming(frame.sender, take_message(rest));
        } else {
          outbound_.on_reply(take_message(rest));
        }
      }
    } catch (const DecodeError& error) {
      queue_for_stderr(fmt::format("corral: dropped a malformed frame: {}\n", error.what()));
    }
  });
  last_read_ = Clock::now();
  if (any) announce_change();
}

void Endpoint::on_incoming(const std::string& sender, std::string_view bytes, PeerId relayed_from) {
  auto message = decode<ToCallee>(bytes);
  if (auto* call = std::get_if<CallFrame>(&message)) {
    inbox_.push_back({sender, std::move(*call)});
    return;
  }
  const CallId id = std::get<CancelFrame>(message).id;
  const auto is_cancelled = [&](const IncomingCall& call) {
    return call.frame.id == id && call.sender == sender &&
           (relayed_from == 0 || call.frame.caller == relayed_from);
  };
  if (std::erase_if(inbox_, is_cancelled) > 0)
    send_reply(sender, relayed_from, encode(ReplyFrame{id, ReplyFrame::Outcome::cancelled}));
}

void Endpoint::on_notice(const Notice& notice) {
  const Lock lock(mutex_);
  std::visit(
      Overloaded{
          [&](const notice::Changed& changed) {
            // Replies that came before a death still count.
            for (const SocketSet::Id socket : outbound_.sockets_of(changed.group))
              sockets_.mark_unread(socket);
            read_sockets();
            outbound_.on_changed(changed.group, changed.status);
          },
          [&](const notice::Forgotten& forgotten) { outbound_.on_forgotten(forgotten.group); },
          [&](const notice::Lent& lent) { outbound_.on_lent(lent.call, adopt(*this, lent.refs)); },
          [&](notice::Quit) { quitting_ = true; },
          [&](const notice::Relayed& relayed) {
            if (relayed.is_reply) {
              outbound_.on_reply(relayed.frame);
            } else {
              on_incoming("", relayed.frame, relayed.sender);
            }
          },
      },
      notice);
  outbox_.flush();  // A group that begins to run gets all the calls that were held back for it.
  const auto* relayed = std::get_if<notice::Relayed>(&notice);
  outbound_changed_ = outbound_changed_ || relayed == nullptr || relayed->is_reply;
  announce_change();
}

void Endpoint::announce_change() {
  has_unseen_change_ = true;
  changed_.notify_all();
  if (polling_) sockets_.poller().wake();
}

void Endpoint::follow(RefId group) {
  if (!outbound_.follow(group)) return;
  head_.tell(request::Watch{group});
  if (closed_) outbound_.fail_all(kShutDown);
}

bool Endpoint::is_own_actor(RefId group, int rank) const {
  return served_ == std::tuple(group, rank, std::this_thread::get_id());
}

}  // namespace corral::detail
