#include "runtime/background.h"

#include <sys/eventfd.h>

#include <utility>

#include "runtime/error.h"

namespace corral::detail {

Background::Background(EventLoop& loop)
    : wakeup_(Fd::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      watch_(loop, wakeup_.get(), [this] { run_callbacks(); }),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

void Background::run(std::function<void()> job, Then then) {
  const std::scoped_lock lock(mutex_);
  waiting_.push_back({std::move(job), std::move(then)});
  added_.notify_one();
}

void Background::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
    Task task = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    try {
      std::exchange(task.job, nullptr)();
    } catch (...) {
      task.error = current_exception_message();
    }
    lock.lock();
    done_.push_back(std::move(task));
    ::eventfd_write(wakeup_.get(), 1);
  }
}

void Background::run_callbacks() {
  eventfd_t count = 0;
  ::eventfd_read(wakeup_.get(), &count);
  std::unique_lock lock(mutex_);
  const std::deque<Task> done = std::exchange(done_, {});
  lock.unlock();
  for (const Task& task : done) {
    if (task.then) task.then(task.error);
  }
}

}  // namespace corral::detail
