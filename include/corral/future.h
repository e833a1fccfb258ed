#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "corral/actor_errors.h"
#include "corral/detail/reference.h"
#include "corral/duration.h"

namespace corral {

namespace detail {

struct PendingCall;
using Call = std::shared_ptr<PendingCall>;

/// Throws Timeout, or whatever the call failed with.
const Payload& result_of(const Call& call, std::optional<Duration> timeout);
std::vector<std::size_t> wait_for(std::span<const Call> calls, std::size_t count,
                                  std::optional<Duration> timeout);

/// Returns when all have succeeded, and throws as soon as one has not.
void require_all(std::span<const Call> calls, std::optional<Duration> timeout);
void cancel(const Call& call);

/// Lets corral's templates reach the private parts of its public value types.
struct Access;

}  // namespace detail

/// The result of a call, when it comes. Copies share it. Dropping a future does not stop its call.
template <class T>
class Future {
 public:
  Future() = default;

  /// Waits for the result. Throws RemoteError, ActorDied, Cancelled or, leaving the call to go on,
  /// Timeout. It may be called again.
  T get(std::optional<Duration> timeout = std::nullopt) const {
    [[maybe_unused]] const detail::Payload& result = detail::result_of(call_, timeout);
    if constexpr (!std::is_void_v<T>) return detail::unpack(result).root().template read<T>();
  }

  /// Whether `get` would return or throw at once.
  bool ready() const { return !detail::wait_for({&call_, 1}, 1, Duration::zero()).empty(); }

  /// Withdraws the call unless it has started, and does not wait. `get` then throws Cancelled if
  /// that was in time, and otherwise gives the result as usual.
  void cancel() const { detail::cancel(call_); }

 private:
  friend struct detail::Access;
  explicit Future(detail::Call call) : call_(std::move(call)) {}

  detail::Call call_;
};

namespace detail {

struct Access {
  template <class T, class... Args>
  static T make(Args&&... args) {
    return T(std::forward<Args>(args)...);
  }

  template <class T>
  static const Ref& ref_of(const T& holder) {
    return holder.ref_;
  }

  template <class T>
  static std::vector<Call> calls_of(const std::vector<Future<T>>& futures) {
    std::vector<Call> calls;
    calls.reserve(futures.size());
    for (const Future<T>& future : futures) calls.push_back(future.call_);
    return calls;
  }
};

}  // namespace detail

/// Waits until `count` of the futures are ready, and returns the indexes of all that are. After a
/// timeout there are fewer.
template <class T>
std::vector<std::size_t> wait(const std::vector<Future<T>>& futures, std::size_t count = 1,
                              std::optional<Duration> timeout = std::nullopt) {
  return detail::wait_for(detail::Access::calls_of(futures), count, timeout);
}

/// All the results, in order. Throws at the first failure, without waiting for the rest.
template <class T>
auto gather(const std::vector<Future<T>>& futures, std::optional<Duration> timeout = std::nullopt) {
  detail::require_all(detail::Access::calls_of(futures), timeout);
  if constexpr (!std::is_void_v<T>) {
    std::vector<T> results;
    results.reserve(futures.size());
    for (const Future<T>& future : futures) results.push_back(future.get());
    return results;
  }
}

}  // namespace corral
