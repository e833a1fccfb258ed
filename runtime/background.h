#pragma once

#include <functional>
#include <string>

#include "runtime/event_loop.h"
#include "runtime/work_queue.h"

namespace corral::detail {

/// Does an EventLoop's slow work, such as writing to a network disk, in order and on another
/// thread. Destruction waits only for the job in hand.
class Background {
 public:
  /// Called on the loop with the message of what the job threw, which is empty if it did not.
  using Then = std::function<void(const std::string& error)>;

  explicit Background(EventLoop& loop);

  void run(std::function<void()> job, Then then = {});

  /// Waits for all jobs, and calls none of their callbacks.
  void drain() { tasks_.drain(); }

 private:
  struct Task {
    std::function<void()> job;
    Then then;
    std::string error;
  };

  static Task work(Task task);
  void run_callbacks();

  Fd wakeup_;
  EventLoop::Watch watch_;
  WorkQueue<Task, Task> tasks_;
};

}  // namespace corral::detail
