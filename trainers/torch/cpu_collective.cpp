#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include <ATen/ops/from_blob.h>

#include "trainers/torch/collective.h"
#include "trainers/watchdog.h"

namespace corral::detail {
namespace {

template <class T>
void average_as(const at::Tensor& tensor, HostCollective& host) {
  host.sum(std::span(tensor.data_ptr<T>(), tensor.numel()), T{1} / static_cast<T>(host.size()));
}

class CpuCollective final : public Collective {
 public:
  explicit CpuCollective(HostCollective& host)
      : host_(host),
        watchdog_(host),
        thread_([this](const std::stop_token& stop) { work(stop); }) {}

  bool is_root() const override { return host_.rank() == 0; }

  /// Float buckets lie in memory that all ranks map, so that they can be summed without copies.
  at::Tensor make_bucket(std::int64_t elements, const at::TensorOptions& options) override {
    if (options.dtype() != at::kFloat || elements == 0)
      return Collective::make_bucket(elements, options);
    const std::shared_ptr<Mapping> memory = host_.share(elements * sizeof(float) * host_.size());
    const std::span all(reinterpret_cast<float*>(memory->bytes().data()), elements * host_.size());
    float* const own = &all[elements * host_.rank()];
    std::erase_if(buckets_, [](const auto& entry) { return entry.second.memory.expired(); });
    buckets_[own] = {memory, all};
    return at::from_blob(own, {elements}, [memory](void*) {}, options);
  }

  void average(const at::Tensor& tensor) override {
    if (const auto found = buckets_.find(tensor.data_ptr());
        found != buckets_.end() && !found->second.memory.expired()) {
      enqueue([this, tensor, all = found->second.of_all_ranks] {
        host_.sum_shared(all, 1.0F / static_cast<float>(host_.size()));
      });
      return;
    }
    enqueue([this, tensor] {
      if (tensor.scalar_type() == at::kDouble) {
        average_as<double>(tensor, host_);
        return;
      }
      const at::Tensor floats = tensor.to(at::kFloat);  // No copy if it is float already.
      average_as<float>(floats, host_);
      if (!floats.is_same(tensor)) tensor.copy_(floats);
    });
  }

  void broadcast(const at::Tensor& tensor) override {
    enqueue([this, tensor] {
      host_.broadcast({static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()});
    });
  }

  void wait() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return jobs_.empty(); });
    if (failure_) std::rethrow_exception(failure_);
  }

  bool any_on_host(bool holds) override {
    return host_.meet(HostCollective::Step::backward, holds);
  }

  void sum_on_host(std::span<float> values) override { host_.sum(values); }

 private:
  struct SharedBucket {
    std::weak_ptr<Mapping> memory;
    std::span<float> of_all_ranks;
  };

  void enqueue(std::function<void()> job) {
    watchdog_.expect("an exchange of tensors", [this, job = ++asked_] { return finished_ >= job; });
    const std::scoped_lock lock(mutex_);
    if (!failure_) jobs_.push_back(std::move(job));
    changed_.notify_all();
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
      const std::function<void()> job = std::move(jobs_.front());
      lock.unlock();
      try {
        job();
        ++finished_;
        lock.lock();
        jobs_.pop_front();
      } catch (...) {
        lock.lock();
        failure_ = std::current_exception();
        jobs_.clear();
      }
      changed_.notify_all();
    }
  }

  HostCollective& host_;
  std::map<const void*, SharedBucket> buckets_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> jobs_;  ///< The one in progress stays at the front.
  std::exception_ptr failure_;
  std::uint64_t asked_ = 0;
  std::atomic<std::uint64_t> finished_ = 0;
  Watchdog watchdog_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Collective> make_cpu_collective(HostCollective& host) {
  return std::make_unique<CpuCollective>(host);
}

}  // namespace corral::detail
