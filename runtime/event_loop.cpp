#include "runtime/event_loop.h"

#include <utility>

namespace corral::detail {

EventLoop::Watch::Watch(EventLoop& loop, int fd, Callback on_ready)
    : loop_(&loop), fd_(fd), token_(loop.next_token_++) {
  loop.poller_.add(fd, token_);
  loop.watches_.emplace(token_, std::make_shared<Callback>(std::move(on_ready)));
}

EventLoop::Watch::~Watch() {
  loop_->poller_.remove(fd_);
  loop_->watches_.erase(token_);
}

void EventLoop::Watch::also_when_writable(bool wanted) const {
  loop_->poller_.also_wake_when_writable(fd_, token_, wanted);
}

void EventLoop::after(Seconds delay, Callback callback) {
  timers_.emplace(deadline_after(delay), std::move(callback));
}

void EventLoop::run_once() {
  // Timers go first, so that work put off with `after({})` precedes any later input.
  if (run_due_timers()) return;
  for (const std::uint64_t token :
       poller_.wait(timers_.empty() ? kNever : timers_.begin()->first)) {
    const auto found = watches_.find(token);
    if (found == watches_.end()) continue;
    const std::shared_ptr<Callback> callback = found->second;  // Outlives a Watch that it destroys.
    (*callback)();
    run_due_timers();
  }
}

bool EventLoop::run_due_timers() {
  bool ran = false;
  for (; !timers_.empty() && timers_.begin()->first <= Clock::now(); ran = true) {
    timers_.extract(timers_.begin()).mapped()();
  }
  return ran;
}

}  // namespace corral::detail
