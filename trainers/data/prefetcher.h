#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace corral::detail {

/// Makes values on threads, ahead of one consumer that mostly asks for them in order.
///
/// A value depends on its key alone. So when the consumer jumps, what was made ahead is simply
/// dropped, and nobody waits for it. Destruction waits for the calls of `make` in progress.
template <class Key, class Value>
class Prefetcher {
 public:
  Prefetcher(int workers, std::function<Value(const Key&)> make,
             std::function<Key(const Key&)> after)
      : make_(std::move(make)), after_(std::move(after)) {
    for (int i = 0; i < workers; ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
  }
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  ~Prefetcher() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  /// Blocks until the value for `key` is made, and returns it. Rethrows what `make` threw.
  Value take(const Key& key) {
    std::unique_lock lock(mutex_);
    while (!jobs_.empty() && jobs_.front().key != key) jobs_.pop_front();
    if (jobs_.empty()) add(key);
    while (jobs_.size() <= kAheadPerWorker * threads_.size()) add(after_(jobs_.back().key));
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    waiting_.notify_all();
    // If no worker has taken the job, run it here: all may be busy with values that were dropped.
    if (job.task.valid()) job.task();
    return job.result.get();
  }

 private:
  static constexpr std::size_t kAheadPerWorker = 2;

  struct Job {
    Key key;
    std::future<Value> result;
    std::packaged_task<Value()> task;  ///< Empty once a thread has taken it.
  };

  void add(const Key& key) {
    std::packaged_task<Value()> task([this, key] { return make_(key); });
    jobs_.push_back({key, task.get_future(), std::move(task)});
  }

  void work(const std::stop_token& stop) {
    const auto unclaimed = [&] {
      return std::ranges::find_if(jobs_, [](const Job& job) { return job.task.valid(); });
    };
    std::unique_lock lock(mutex_);
    while (waiting_.wait(lock, stop, [&] { return unclaimed() != jobs_.end(); }) &&
           !stop.stop_requested()) {
      std::packaged_task<Value()> task = std::move(unclaimed()->task);
      lock.unlock();
      std::exchange(task, {})();
      lock.lock();
    }
  }

  std::function<Value(const Key&)> make_;
  std::function<Key(const Key&)> after_;
  std::mutex mutex_;
  std::condition_variable_any waiting_;
  std::deque<Job> jobs_;
  std::vector<std::jthread> threads_;
};

}  // namespace corral::detail
