#include "trainers/torch/transfer.h"

#include <algorithm>
#include <map>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace corral::detail {

void copy_out(const at::Tensor& tensor, std::span<std::byte> bytes) {
  if (!bytes.empty())
    at::from_blob(bytes.data(), tensor.sizes(), at::TensorOptions(tensor.scalar_type()))
        .copy_(tensor.detach());
}

void TensorsToSave::add(const at::Tensor& tensor, std::size_t offset) {
  tensors_.push_back({tensor.detach(), offset});
}

std::size_t TensorsToSave::gpu_bytes() const {
  std::size_t total_bytes = 0;
  for (const Placed& each : tensors_)
    total_bytes += each.tensor.is_cuda() ? each.tensor.nbytes() : 0;
  return total_bytes;
}

bool TensorsToSave::can_snapshot() const {
  return std::ranges::all_of(tensors_, [](const Placed& each) {
    return !each.tensor.is_cuda() ||
           each.tensor.device() == c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
  });
}

void TensorsToSave::snapshot() {
  for (Placed& each : tensors_) {
    each.tensor = each.tensor.clone(at::MemoryFormat::Contiguous);
    if (each.tensor.is_cuda()) snapshot_on_ = each.tensor.device();
  }
  if (snapshot_on_) c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(*snapshot_on_).synchronize();
}

void TensorsToSave::write(std::span<std::byte> data) const {
  if (snapshot_on_) {
    // This thread is the save's own. A guard would take it back to GPU 0, and open a context there.
    const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
    cuda.setDevice(*snapshot_on_);
    cuda.exchangeStream(cuda.getStreamFromGlobalPool(*snapshot_on_));
  }
  std::map<c10::DeviceIndex, Staging> stagings;
  for (const auto& [tensor, offset] : tensors_) {
    const std::span<std::byte> bytes = data.subspan(offset, tensor.nbytes());
    if (tensor.is_cuda()) {
      stagings.try_emplace(tensor.get_device(), tensor.device())
          .first->second.download(tensor, bytes);
    } else {
      copy_out(tensor, bytes);
    }
  }
  for (auto& entry : stagings) entry.second.finish();
}

void Restorer::fill(const at::Tensor& target, const at::Tensor& saved) {
  if (!target.is_cuda() || target.device() != device_) {
    target.detach().copy_(saved);
    return;
  }
  const bool is_direct = target.is_contiguous() && target.dtype() == saved.dtype();
  const at::Tensor values =
      is_direct ? target.detach() : at::empty(saved.sizes(), saved.options().device(device_));
  if (ranks_ == nullptr || ranks_->is_root())
    staging_.upload({static_cast<const std::byte*>(saved.const_data_ptr()), saved.nbytes()},
                    values);
  if (ranks_ != nullptr) {
    ranks_->broadcast(values);
    ranks_->wait();
  }
  if (!is_direct) target.detach().copy_(values);
}

}  // namespace corral::detail
