#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/clock.h"

namespace corral::detail {

/// Does jobs in order on a thread of its own, and keeps their results for the owner to take. After
/// a job has thrown it does no more. Destruction waits only for the job in hand.
template <class Job, class Result>
class WorkQueue {
 public:
  /// Both are called on the thread: `work` for each job, and then `on_done`.
  WorkQueue(std::function<Result(Job)> work, std::function<void()> on_done)
      : work_(std::move(work)),
        on_done_(std::move(on_done)),
        thread_([this](const std::stop_token& stop) { run(stop); }) {}

  void add(Job job) {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
    changed_.notify_all();
  }

  /// Removes the matching jobs that have not begun, and returns whether there were any.
  bool cancel(const auto& matches) {
    const std::scoped_lock lock(mutex_);
    return std::erase_if(jobs_, matches) > 0;
  }

  /// The results since the last call. Once none is left, it throws what a job has thrown.
  std::vector<Result> take() {
    const std::scoped_lock lock(mutex_);
    if (failure_ && results_.empty()) std::rethrow_exception(failure_);
    return std::exchange(results_, {});
  }

  /// Whether no job is waiting or in hand.
  bool is_idle() {
    const std::scoped_lock lock(mutex_);
    return jobs_.empty() && !working_;
  }

  /// How long it has been at the job in hand. Zero if there is none.
  Seconds time_at_job() {
    const std::scoped_lock lock(mutex_);
    return working_ ? Clock::now() - job_began_ : Seconds();
  }

  /// Waits until all jobs are done, or one has thrown.
  void drain() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return failure_ || (jobs_.empty() && !working_); });
  }

 private:
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!failure_ && changed_.wait(lock, stop, [&] { return !jobs_.empty(); }) &&
           !stop.stop_requested()) {
      Job job = std::move(jobs_.front());
      jobs_.pop_front();
      working_ = true;
      job_began_ = Clock::now();
      lock.unlock();
      try {
        Result result = work_(std::move(job));
        lock.lock();
        results_.push_back(std::move(result));
      } catch (...) {
        if (!lock) lock.lock();
        failure_ = std::current_exception();
      }
      working_ = false;
      changed_.notify_all();
      on_done_();
    }
  }

  std::function<Result(Job)> work_;
  std::function<void()> on_done_;

  std::mutex mutex_;  ///< Guards what follows.
  std::condition_variable_any changed_;
  std::deque<Job> jobs_;
  bool working_ = false;
  TimePoint job_began_;
  std::vector<Result> results_;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace corral::detail
