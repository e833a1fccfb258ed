#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "runtime/event_loop.h"

namespace corral::detail {

/// Does an EventLoop's slow work, such as writing to a network disk, in order and on another
/// thread. Destruction waits only for the job in hand.
class Background {
 public:
  /// Called on the loop with the message of what the job threw, which is empty if it did not.
  using Then = std::function<void(const std::string& error)>;

  explicit Background(EventLoop& loop);

  void run(std::function<void()> job, Then then = {});

 private:
  struct Task {
    std::function<void()> job;
    Then then;
    std::string error;
  };

  void work(const std::stop_token& stop);
  void run_callbacks();

  Fd wakeup_;
  EventLoop::Watch watch_;
  std::mutex mutex_;  ///< Guards the queues.
  std::condition_variable_any added_;
  std::deque<Task> waiting_;
  std::deque<Task> done_;
  std::jthread thread_;
};

}  // namespace corral::detail
