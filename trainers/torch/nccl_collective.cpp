#include <span>
#include <vector>

#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include "corral/runtime/error.h"
#include "corral/trainers/torch/collective.h"

namespace corral::detail {
namespace {

void check(ncclResult_t result, const char* operation) {
  if (result == ncclSuccess) return;
  throw Error(c10::str(operation, " failed: ", ncclGetErrorString(result), ". ",
                       ncclGetLastError(nullptr)));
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

class NcclCollective final : public Collective {
 public:
  NcclCollective(HostCollective& host, c10::Device device)
      : host_(host),
        device_(device),
        stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, device.index())) {
    ncclUniqueId id{};
    if (host.rank() == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    host.broadcast(std::as_writable_bytes(std::span(&id, 1)));
    const c10::cuda::CUDAGuard guard(device);
    // LibTorch may put off the real cudaSetDevice, and NCCL takes its device from the runtime.
    C10_CUDA_CHECK(cudaSetDevice(device.index()));
    check(ncclCommInitRank(&communicator_, host.size(), id, host.rank()), "ncclCommInitRank");
  }

  NcclCollective(const NcclCollective&) = delete;
  NcclCollective& operator=(const NcclCollective&) = delete;

  // Unlike ncclCommDestroy, this never waits for a peer that may be gone.
  ~NcclCollective() override { ncclCommAbort(communicator_); }

  void average(const at::Tensor& tensor) override {
    const c10::cuda::CUDAGuard guard(device_);
    begin(tensor);
    check(ncclAllReduce(tensor.data_ptr(), tensor.data_ptr(), tensor.numel(), nccl_type_of(tensor),
                        ncclAvg, communicator_, stream_.stream()),
          "ncclAllReduce");
  }

  void broadcast(const at::Tensor& tensor) override {
    const c10::cuda::CUDAGuard guard(device_);
    begin(tensor);
    check(ncclBroadcast(tensor.data_ptr(), tensor.data_ptr(), tensor.nbytes(), ncclUint8, 0,
                        communicator_, stream_.stream()),
          "ncclBroadcast");
  }

  void wait() override {
    order(stream_, c10::cuda::getCurrentCUDAStream(device_.index()));
    in_flight_.clear();
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &state), "ncclCommGetAsyncError");
    check(state, "an NCCL exchange");
  }

 private:
  /// Makes `later` wait for what `earlier` has been given so far.
  void order(c10::cuda::CUDAStream earlier, c10::cuda::CUDAStream later) {
    event_.record(earlier.unwrap());
    event_.block(later.unwrap());
  }

  void begin(const at::Tensor& tensor) {
    order(c10::cuda::getCurrentCUDAStream(device_.index()), stream_);
    in_flight_.push_back(tensor);
    host_.count_device_operation();
  }

  HostCollective& host_;
  c10::Device device_;
  c10::cuda::CUDAStream stream_;
  c10::Event event_{c10::kCUDA};
  ncclComm_t communicator_ = nullptr;
  std::vector<at::Tensor>
      in_flight_;  ///< Kept from the caching allocator while our stream uses them.
};

}  // namespace

std::unique_ptr<Collective> make_nccl_collective(HostCollective& host, c10::Device device) {
  return std::make_unique<NcclCollective>(host, device);
}

}  // namespace corral::detail
