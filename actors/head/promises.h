#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "actors/head/ref_counts.h"

namespace corral::detail {

/// The results of calls that were handed to other peers while the calls still ran. The caller
/// fulfils such a promise, and the head then keeps the value for all who hold it.
class Promises {
 public:
  using Send = std::function<void(PeerId, const Notice&)>;

  Promises(RefCounts& refs, Send send) : refs_(refs), send_(std::move(send)) {}

  RefId create(PeerId owner);
  void fulfil(const request::Fulfil& fulfilled);
  void await(PeerId waiter, const request::Await& asked);
  void free(RefId id) { entries_.erase(id); }

  /// Fails the promises that the peer has not fulfilled.
  void on_peer_left(PeerId peer);

 private:
  struct Waiter {
    PeerId peer;
    CallId call;
  };
  struct Entry {
    std::optional<PeerId> owner;  ///< Until it is fulfilled or has failed.
    std::optional<WirePayload> value{};
    std::vector<Waiter> waiters{};
  };

  void answer_waiters(Entry& entry);

  RefCounts& refs_;
  Send send_;
  std::map<RefId, Entry> entries_;
};

}  // namespace corral::detail
