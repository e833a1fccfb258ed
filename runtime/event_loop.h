#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "runtime/clock.h"
#include "runtime/fd.h"
#include "runtime/poller.h"

namespace corral::detail {

/// Runs callbacks for descriptors and timers, on the one thread that owns it.
class EventLoop {
 public:
  using Callback = std::function<void()>;

  /// Stops its callback when destroyed, which the callback itself may do. It must not outlive the
  /// loop or the descriptor.
  class Watch {
   public:
    Watch(EventLoop& loop, int fd, Callback on_ready);
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch();

    void also_when_writable(bool wanted) const;

   private:
    EventLoop* loop_;
    int fd_;
    std::uint64_t token_;
  };

  /// A timer cannot be cancelled: its callback checks whether it still applies.
  void after(Seconds delay, Callback callback);

  /// Waits for at least one event and runs its callbacks.
  void run_once();

 private:
  bool run_due_timers();

  Poller poller_;
  std::uint64_t next_token_ = 1;
  std::map<std::uint64_t, std::shared_ptr<Callback>> watches_;
  std::multimap<TimePoint, Callback> timers_;
};

}  // namespace corral::detail
