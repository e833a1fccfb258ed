#include "actors/head/promises.h"

#include <utility>

#include "corral/codec.h"

namespace corral::detail {

RefId Promises::create(PeerId owner) {
  const RefId id = refs_.create(owner);
  entries_[id] = {owner};
  return id;
}

void Promises::fulfil(const request::Fulfil& fulfilled) {
  Entry& entry = entries_.at(fulfilled.promise);
  refs_.set_children(fulfilled.promise, fulfilled.value.refs);
  entry.owner.reset();
  entry.value = fulfilled.value;
  answer_waiters(entry);
}

void Promises::await(PeerId waiter, const request::Await& asked) {
  Entry& entry = entries_.at(asked.promise);
  entry.waiters.push_back({waiter, asked.call});
  if (!entry.owner) answer_waiters(entry);
}

void Promises::on_peer_left(PeerId peer) {
  for (auto& [id, entry] : entries_) {
    std::erase_if(entry.waiters, [&](const Waiter& waiter) { return waiter.peer == peer; });
    if (entry.owner != peer) continue;
    entry.owner.reset();
    answer_waiters(entry);
  }
}

/// The value reaches each as the reply of a peer on another machine would.
void Promises::answer_waiters(Entry& entry) {
  for (const auto& [peer, call] : std::exchange(entry.waiters, {})) {
    ReplyFrame reply{call, ReplyFrame::Outcome::threw,
                     "the process that made the call ended before the call did"};
    if (entry.value)
      reply = {call, ReplyFrame::Outcome::returned, entry.value->bytes, !entry.value->refs.empty()};
    if (entry.value && reply.lends_refs) {
      refs_.retain(peer, entry.value->refs);
      send_(peer, notice::Lent{call, entry.value->refs});
    }
    send_(peer, notice::Relayed{.is_reply = true, .frame = encode(reply)});
  }
}

}  // namespace corral::detail
