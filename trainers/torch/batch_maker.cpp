#include "trainers/torch/batch_maker.h"

#include <cstring>

#include <ATen/ops/addcmul.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/GradMode.h>

#include "runtime/error.h"
#include "trainers/torch/gpu.h"

namespace corral::detail {
namespace {

at::Tensor empty_for(c10::Device device, at::IntArrayRef shape, at::ScalarType dtype) {
  return at::empty(shape, at::TensorOptions(dtype).pinned_memory(device.is_cuda()));
}

template <class T>
at::Tensor upload(std::span<const T> values, at::IntArrayRef shape, at::ScalarType dtype,
                  c10::Device device) {
  const at::Tensor staged = empty_for(device, shape, dtype);
  std::memcpy(staged.data_ptr(), values.data(), values.size_bytes());
  return staged.to(device, dtype, /*non_blocking=*/true);
}

Normaliser normaliser_of(const Images& images, const at::Tensor& inputs) {
  if (inputs.dim() != 4) {
    throw InvalidInput(c10::str("images must be [samples, channels, height, width], and these are ",
                                inputs.sizes(), "; unsqueeze(1) gives grey ones their channel"));
  }
  return normaliser_for(images, inputs.size(1), inputs.scalar_type() == at::kByte);
}

class DeviceBatchMaker final : public BatchMaker {
 public:
  DeviceBatchMaker(const Samples& data, std::optional<Images> images, c10::Device device)
      : data_{data.inputs.detach().to(device), data.targets.detach().to(device)},
        images_(std::move(images)) {
    if (!images_) return;
    const Normaliser normaliser = normaliser_of(*images_, data.inputs);
    const std::array<std::int64_t, 3> shape{data.inputs.size(1), 1, 1};
    scale_ = upload<float>(normaliser.scale, shape, at::kFloat, device);
    shift_ = upload<float>(normaliser.shift, shape, at::kFloat, device);
    const at::TensorOptions indexes = at::TensorOptions(at::kLong).device(device);
    rows_ = at::arange(data.inputs.size(2), indexes).add(images_->pad);
    columns_ = at::arange(data.inputs.size(3), indexes).add(images_->pad);
    mirrored_columns_ = columns_.flip(0);
  }

  Samples make(std::span<const Pick> picks) const override {
    static_assert(sizeof(Pick) == 4 * sizeof(std::int64_t));
    const at::Tensor table =
        upload(picks, {std::ssize(picks), 4}, at::kLong, data_.inputs.device());
    const at::Tensor indexes = table.select(1, 0);
    at::Tensor inputs = data_.inputs.index_select(0, indexes);
    if (images_ && inputs.scalar_type() != at::kByte) inputs = inputs.to(at::kFloat);
    if (images_ && (images_->pad > 0 || images_->flip)) inputs = crop(inputs, table, images_->pad);
    if (images_) inputs = at::addcmul(shift_, inputs.to(at::kFloat), scale_);
    return {inputs, data_.targets.index_select(0, indexes)};
  }

 private:
  at::Tensor crop(const at::Tensor& images, const at::Tensor& table, std::int64_t pad) const {
    const auto field = [&](std::int64_t column) { return table.narrow(1, column, 1); };
    const at::Tensor rows = rows_.add(field(1));
    const at::Tensor columns = at::where(field(3).ne(0), mirrored_columns_, columns_).add(field(2));
    const at::Tensor padded = at::constant_pad_nd(images, {pad, pad, pad, pad});
    const std::int64_t count = images.size(0);
    return padded
        .gather(2, rows.view({count, 1, -1, 1}).expand({-1, images.size(1), -1, padded.size(3)}))
        .gather(3, columns.view({count, 1, 1, -1}).expand(images.sizes()));
  }

  Samples data_;
  std::optional<Images> images_;
  at::Tensor scale_;
  at::Tensor shift_;
  at::Tensor rows_;  ///< The row indexes of an image within its padded form.
  at::Tensor columns_;
  at::Tensor mirrored_columns_;
};

class HostBatchMaker final : public BatchMaker {
 public:
  HostBatchMaker(std::shared_ptr<const Dataset> data, std::optional<Images> images,
                 c10::Device device)
      : data_(std::move(data)), images_(std::move(images)), device_(device) {}

  Samples make(std::span<const Pick> picks) const override {
    const c10::NoGradGuard no_grad;
    const c10::DeviceGuard guard(device_);  // Pinning on a new thread would open GPU 0.
    std::vector<std::int64_t> indexes;
    for (const Pick& pick : picks) indexes.push_back(pick.index);
    const Samples batch = data_->batch(indexes);
    for (const at::Tensor& part : {batch.inputs, batch.targets}) {
      if (part.dim() > 0 && part.is_cpu() && part.size(0) == std::ssize(picks)) continue;
      throw InvalidInput(c10::str("Dataset::batch was asked for ", picks.size(),
                                  " samples and gave a tensor of ", part.sizes(),
                                  "; both must be on the CPU, with a row for each sample"));
    }
    return {images_ ? transformed(batch.inputs, picks, *images_) : pinned(batch.inputs),
            pinned(batch.targets)};
  }

 private:
  at::Tensor pinned(const at::Tensor& tensor) const {
    return device_.is_cuda()
               ? empty_for(device_, tensor.sizes(), tensor.scalar_type()).copy_(tensor)
               : tensor;
  }

  at::Tensor transformed(const at::Tensor& inputs, std::span<const Pick> picks,
                         const Images& images) const {
    const Normaliser normaliser = normaliser_of(images, inputs);
    at::Tensor result = empty_for(device_, inputs.sizes(), at::kFloat);
    const auto transform = [&](const auto* pixels) {
      transform_images(pixels, result.data_ptr<float>(), inputs.size(2), inputs.size(3), picks,
                       normaliser);
    };
    if (inputs.scalar_type() == at::kByte) {
      transform(inputs.contiguous().const_data_ptr<std::uint8_t>());
    } else {
      transform(inputs.to(at::kFloat).contiguous().const_data_ptr<float>());
    }
    return result;
  }

  std::shared_ptr<const Dataset> data_;
  std::optional<Images> images_;
  c10::Device device_;
};

class TensorDataset final : public Dataset {
 public:
  explicit TensorDataset(const Samples& data)
      : data_{data.inputs.detach().cpu(), data.targets.detach().cpu()} {}

  std::int64_t size() const override { return data_.size(); }

  Samples batch(std::span<const std::int64_t> indexes) const override {
    return {rows_of(data_.inputs, indexes), rows_of(data_.targets, indexes)};
  }

 private:
  /// Copies rows by hand, because index_select would start a thread pool in every loader worker.
  static at::Tensor rows_of(const at::Tensor& all, std::span<const std::int64_t> indexes) {
    if (!all.is_contiguous() || all.numel() == 0)
      return all.index_select(0, upload(indexes, {std::ssize(indexes)}, at::kLong, c10::kCPU));
    std::vector<std::int64_t> shape = all.sizes().vec();
    shape[0] = std::ssize(indexes);
    at::Tensor rows = at::empty(shape, all.options());
    const std::size_t row_bytes = all.nbytes() / all.size(0);
    const auto* const from = static_cast<const std::byte*>(all.const_data_ptr());
    auto* to = static_cast<std::byte*>(rows.data_ptr());
    for (const std::int64_t index : indexes) {
      std::memcpy(to, from + (index * row_bytes), row_bytes);
      to += row_bytes;
    }
    return rows;
  }

  Samples data_;
};

}  // namespace

std::unique_ptr<BatchMaker> make_on_device(const Samples& data, const std::optional<Images>& images,
                                           c10::Device device) {
  return std::make_unique<DeviceBatchMaker>(data, images, device);
}

std::unique_ptr<BatchMaker> make_on_host(std::shared_ptr<const Dataset> data,
                                         const std::optional<Images>& images, c10::Device device) {
  return std::make_unique<HostBatchMaker>(std::move(data), images, device);
}

std::shared_ptr<const Dataset> dataset_of(const Samples& data) {
  return std::make_shared<TensorDataset>(data);
}

bool fits_on(c10::Device device, const Samples& data) {
  if (!device.is_cuda()) return false;
  if constexpr (kWithCuda) {
    if (data.inputs.nbytes() + data.targets.nbytes() <= free_gpu_bytes(device.index()) / 8)
      return true;
  }
  return data.inputs.is_cuda();
}

}  // namespace corral::detail
