#include "trainers/torch/hogwild.h"

#include <ATen/ops/from_blob.h>

#include "corral/this_actor.h"
#include "trainers/attempt.h"
#include "trainers/torch/gpu.h"

namespace corral::detail {
namespace {

std::size_t padded_bytes(const at::Tensor& tensor) {
  constexpr std::size_t kAlignment = 512;  // As in LibTorch's CUDA allocator.
  return tensor.nbytes() + (-tensor.nbytes() % kAlignment);
}

std::shared_ptr<void> share_memory(HostCollective& host, c10::Device device,
                                   std::size_t size_bytes) {
  if constexpr (kWithCuda) {
    if (device.is_cuda()) return share_gpu_memory(host, device.index(), size_bytes);
  }
  const std::shared_ptr<Mapping> mapping = host.share(size_bytes);
  return {mapping, mapping->bytes().data()};
}

}  // namespace

void share_among_ranks(Trial& trial, const std::vector<at::Tensor>& tensors, c10::Device device) {
  // This also applies on a simulated node, which must refuse what a real one would.
  if (this_actor::gpus().size() > 1) {
    throw InvalidInput(c10::str("Hogwild's ranks share one GPU or none, and this trial has ",
                                this_actor::gpus().size(),
                                "; use resources: {gpus: 1, ranks: ", trial.world_size(), "}"));
  }
  std::size_t size_bytes = 0;
  for (const at::Tensor& tensor : tensors) size_bytes += padded_bytes(tensor);
  Attempt& attempt = Attempt::of(trial);
  const std::shared_ptr<void> memory = share_memory(attempt.collective(), device, size_bytes);
  attempt.hold_until_all_leave(trial.rank() == 0 ? memory : nullptr);

  auto* place = static_cast<std::byte*>(memory.get());
  for (const at::Tensor& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    const at::Tensor own = tensor.detach();
    const at::Tensor dense = own.is_non_overlapping_and_dense() ? own : own.contiguous();
    const at::Tensor shared = at::from_blob(
        place, dense.sizes(), dense.strides(), [memory](void*) {}, dense.options(), device);
    if (trial.rank() == 0) shared.copy_(dense);
    tensor.set_data(shared);
    place += padded_bytes(tensor);
  }
  settle_shared(trial, device);
}

void settle_shared(Trial& trial, c10::Device device) {
  if constexpr (kWithCuda) {
    if (device.is_cuda()) synchronize_gpu(device.index());
  }
  Attempt::of(trial).collective().meet(HostCollective::Step::share);
}

}  // namespace corral::detail
