#include <atomic>
#include <span>
#include <thread>
#include <vector>

#include <ATen/ops/_foreach_mul.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include "runtime/error.h"
#include "trainers/torch/collective.h"
#include "trainers/watchdog.h"

namespace corral::detail {
namespace {

std::string describe(ncclResult_t result, const char* operation) {
  return c10::str(operation, " failed: ", ncclGetErrorString(result), ". ",
                  ncclGetLastError(nullptr));
}

ncclDataType_t nccl_type_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return ncclFloat32;
    case at::kDouble:
      return ncclFloat64;
    case at::kHalf:
      return ncclFloat16;
    case at::kBFloat16:
      return ncclBfloat16;
    default:
      throw InvalidInput(c10::str("NCCL cannot average tensors of type ", tensor.scalar_type()));
  }
}

/// Owns a non-blocking NCCL communicator, which the watchdog's thread may poll and abort.
///
/// NCCL allows an abort only if the communicator is non-blocking and no thread is inside a call on
/// it. So every call is made under the mutex, and waiting for one is done by polling.
class Communicator {
 public:
  explicit Communicator(c10::DeviceIndex device) : device_(device) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  // Unlike ncclCommDestroy, this never waits for a peer that may be gone.
  ~Communicator() { abort(); }

  /// Calls `function` with the handle, and waits until NCCL has done the host's part of that call.
  /// Returns the first failure of any call so far.
  std::optional<std::string> call(const char* operation, const auto& function) {
    std::unique_lock lock(mutex_);
    ncclResult_t result = failure_ ? ncclSuccess : function(handle_);
    while (result == ncclInProgress && !failure_) {
      lock.unlock();
      std::this_thread::yield();
      lock.lock();
      result = state();
    }
    return record(result, operation);
  }

  std::optional<std::string> failure() {
    const std::scoped_lock lock(mutex_);
    return record(state(), "an NCCL exchange");
  }

  void abort() {
    std::unique_lock lock(mutex_);
    if (!failure_) failure_ = "NCCL has been aborted";
    ncclComm* const handle = std::exchange(handle_, nullptr);
    lock.unlock();
    if (handle == nullptr) return;
    cudaSetDevice(device_);
    ncclCommAbort(handle);
  }

 private:
  ncclResult_t state() const {
    ncclResult_t result = ncclSuccess;
    if (handle_ != nullptr) ncclCommGetAsyncError(handle_, &result);
    return result;
  }

  std::optional<std::string> record(ncclResult_t result, const char* operation) {
    if (!failure_ && result != ncclSuccess && result != ncclInProgress)
      failure_ = describe(result, operation);
    return failure_;
  }

  c10::DeviceIndex device_;
  std::mutex mutex_;
  ncclComm_t handle_ = nullptr;
  std::optional<std::string> failure_;
};

class NcclCollective final : public Collective {
 public:
  NcclCollective(HostCollective& host, c10::Device device)
      : host_(host),
        device_(device),
        stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, device.index())),
        communicator_(device.index()),
        watchdog_(host, {.failure = [this] { return communicator_.failure(); },
                         .abort = [this] { communicator_.abort(); }}) {
    ncclUniqueId id{};
    const ncclResult_t made = host.rank() == 0 ? ncclGetUniqueId(&id) : ncclSuccess;
    if (made != ncclSuccess) throw Error(describe(made, "ncclGetUniqueId"));
    host.broadcast(std::as_writable_bytes(std::span(&id, 1)));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    watched("ncclCommInitRankConfig", [&](ncclComm_t& handle) {
      return ncclCommInitRankConfig(&handle, host.size(), id, host.rank(), &config);
    });
  }

  bool is_root() const override { return host_.rank() == 0; }

  /// NVSwitch can sum, and cannot average. So `wait` scales all the sums, in one launch. Only
  /// float16, whose sum might overflow, is scaled beforehand.
  void average(const at::Tensor& tensor) override {
    if (tensor.scalar_type() == at::kHalf) {
      tensor.mul_(1.0 / host_.size());
    } else {
      sums_.push_back(tensor);
    }
    exchange("ncclAllReduce", tensor, [&](ncclComm_t handle) {
      return ncclAllReduce(tensor.data_ptr(), tensor.data_ptr(), tensor.numel(),
                           nccl_type_of(tensor), ncclSum, handle, stream_.stream());
    });
  }

  void broadcast(const at::Tensor& tensor) override {
    exchange("ncclBroadcast", tensor, [&](ncclComm_t handle) {
      return ncclBroadcast(tensor.data_ptr(), tensor.data_ptr(), tensor.nbytes(), ncclUint8, 0,
                           handle, stream_.stream());
    });
  }

  void wait() override {
    order(stream_, c10::cuda::getCurrentCUDAStream(device_.index()));
    in_flight_.clear();
    if (!sums_.empty()) at::_foreach_mul_(std::exchange(sums_, {}), 1.0 / host_.size());
  }

  bool any_on_host(bool holds) override {
    return host_.meet(HostCollective::Step::backward, holds);
  }

  void sum_on_host(std::span<float> values) override { host_.sum(values); }

 private:
  /// An NCCL call can hang on the host, while it connects, and then on the GPU.
  struct Progress {
    std::atomic<bool> returned = false;
    c10::Event finished{c10::kCUDA};
  };

  void watched(const char* operation, const auto& call) {
    const auto progress = std::make_shared<Progress>();
    watchdog_.expect(operation, [progress, device = device_] {
      // Set the device without a guard, or freeing the event would open a context on GPU 0.
      c10::cuda::set_device(device.index());
      return progress->returned && progress->finished.query();
    });
    if (const std::optional<std::string> cause = communicator_.call(operation, call)) {
      // Leave the abort, which can hang, to the watchdog. If the watchdog has failed the rank
      // already, its cause is the one that is thrown.
      host_.fail(*cause);
      host_.throw_if_failed();
    }
    progress->finished.record(stream_.unwrap());
    progress->returned = true;
  }

  void exchange(const char* operation, const at::Tensor& tensor, const auto& call) {
    const c10::cuda::CUDAGuard guard(device_);
    order(c10::cuda::getCurrentCUDAStream(device_.index()), stream_);
    in_flight_.push_back(tensor);
    host_.count_device_operation();
    watched(operation, call);
  }

  /// Makes `later` wait for what `earlier` has been given so far.
  void order(c10::cuda::CUDAStream earlier, c10::cuda::CUDAStream later) {
    event_.record(earlier.unwrap());
    event_.block(later.unwrap());
  }

  HostCollective& host_;
  c10::Device device_;
  c10::cuda::CUDAStream stream_;
  c10::Event event_{c10::kCUDA};
  Communicator communicator_;

  /// Holds tensors while `stream_` uses them, so that the caching allocator cannot reuse them.
  std::vector<at::Tensor> in_flight_;
  std::vector<at::Tensor> sums_;
  Watchdog watchdog_;
};

}  // namespace

std::unique_ptr<Collective> make_nccl_collective(HostCollective& host, c10::Device device) {
  return std::make_unique<NcclCollective>(host, device);
}

}  // namespace corral::detail
