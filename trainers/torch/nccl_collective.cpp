#include <atomic>
#include <span>
#include <vector>

#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include "corral/runtime/error.h"
#include "corral/trainers/torch/collective.h"
#include "corral/trainers/watchdog.h"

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

/// Owns an NCCL communicator, which the watchdog's thread may poll and abort.
class Communicator {
 public:
  explicit Communicator(c10::DeviceIndex device) : device_(device) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  // Unlike ncclCommDestroy, this never waits for a peer that may be gone.
  ~Communicator() { abort(); }

  void adopt(ncclComm_t handle) { handle_ = handle; }

  /// Null once it is aborted, which NCCL's calls refuse.
  ncclComm_t get() const { return handle_; }

  std::optional<std::string> failure() {
    const std::scoped_lock lock(mutex_);
    ncclResult_t state = ncclSuccess;
    if (handle_ != nullptr) ncclCommGetAsyncError(handle_, &state);
    if (state == ncclSuccess || state == ncclInProgress) return std::nullopt;
    return describe(state, "an NCCL exchange");
  }

  void abort() {
    std::unique_lock lock(mutex_);
    ncclComm* const handle = handle_.exchange(nullptr);
    lock.unlock();
    if (handle == nullptr) return;
    cudaSetDevice(device_);
    ncclCommAbort(handle);
  }

 private:
  c10::DeviceIndex device_;
  std::mutex mutex_;  ///< Keeps `failure` off a handle that `abort` is freeing.
  std::atomic<ncclComm_t> handle_ = nullptr;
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
    if (host.rank() == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    host.broadcast(std::as_writable_bytes(std::span(&id, 1)));
    // LibTorch may put off the real cudaSetDevice, and NCCL takes its device from the runtime.
    C10_CUDA_CHECK(cudaSetDevice(device.index()));
    ncclComm_t handle = nullptr;
    watched("ncclCommInitRank",
            [&] { return ncclCommInitRank(&handle, host.size(), id, host.rank()); });
    communicator_.adopt(handle);
  }

  void average(const at::Tensor& tensor) override {
    exchange("ncclAllReduce", tensor, [&] {
      return ncclAllReduce(tensor.data_ptr(), tensor.data_ptr(), tensor.numel(),
                           nccl_type_of(tensor), ncclAvg, communicator_.get(), stream_.stream());
    });
  }

  void broadcast(const at::Tensor& tensor) override {
    exchange("ncclBroadcast", tensor, [&] {
      return ncclBroadcast(tensor.data_ptr(), tensor.data_ptr(), tensor.nbytes(), ncclUint8, 0,
                           communicator_.get(), stream_.stream());
    });
  }

  void wait() override {
    order(stream_, c10::cuda::getCurrentCUDAStream(device_.index()));
    in_flight_.clear();
  }

  void sum_on_host(std::span<float> values) override { host_.sum(values); }

 private:
  /// An NCCL call can hang on the host, while it connects, and then on the GPU.
  struct Progress {
    std::atomic<bool> returned = false;
    c10::Event finished{c10::kCUDA};
  };

  void check(ncclResult_t result, const char* operation) {
    if (result == ncclSuccess) return;
    const std::string cause = describe(result, operation);
    communicator_.abort();
    host_.throw_if_failed();  // The watchdog's abort is then what ended the call.
    throw Error(cause);
  }

  void watched(const char* operation, const auto& call) {
    const auto progress = std::make_shared<Progress>();
    watchdog_.expect(operation, [progress, device = device_] {
      // For good, and not by a guard: freeing the event would otherwise open a context on GPU 0.
      c10::cuda::set_device(device.index());
      return progress->returned && progress->finished.query();
    });
    check(call(), operation);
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

  /// Kept from the caching allocator while our stream uses them.
  std::vector<at::Tensor> in_flight_;
  Watchdog watchdog_;
};

}  // namespace

std::unique_ptr<Collective> make_nccl_collective(HostCollective& host, c10::Device device) {
  return std::make_unique<NcclCollective>(host, device);
}

}  // namespace corral::detail
