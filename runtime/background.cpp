#include "runtime/background.h"

#include <sys/eventfd.h>

#include <utility>

#include "runtime/error.h"

namespace corral::detail {

Background::Background(EventLoop& loop)
    : wakeup_(Fd::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      watch_(loop, wakeup_.get(), [this] { run_callbacks(); }),
      tasks_(work, [this] { ::eventfd_write(wakeup_.get(), 1); }) {}

void Background::run(std::function<void()> job, Then then) {
  tasks_.add({std::move(job), std::move(then)});
}

Background::Task Background::work(Task task) {
  try {
    std::exchange(task.job, nullptr)();
  } catch (...) {
    task.error = current_exception_message();
  }
  return task;
}

void Background::run_callbacks() {
  eventfd_t count = 0;
  ::eventfd_read(wakeup_.get(), &count);
  for (const Task& task : tasks_.take()) {
    if (task.then) task.then(task.error);
  }
}

}  // namespace corral::detail
