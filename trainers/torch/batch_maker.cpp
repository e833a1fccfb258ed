#include "trainers/torch/batch_maker.h"

#include <algorithm>
#include <cstring>

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/GradMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "runtime/error.h"
#include "trainers/torch/augmenter.h"
#include "trainers/torch/gpu.h"

namespace corral::detail {
namespace {

class DeviceBatchMaker final : public BatchMaker {
 public:
  DeviceBatchMaker(const Samples& data, const std::optional<Images>& images, c10::Device device)
      : data_{data.inputs.detach().to(device), data.targets.detach().to(device)} {
    if (images) augmenter_.emplace(*images, data.inputs, device);
  }

  Prepared prepare(std::span<const Pick> picks) const override {
    const c10::Device device = data_.inputs.device();
    const at::Tensor table = table_of(picks, device).to(device, at::kLong, /*non_blocking=*/true);
    const at::Tensor indexes = table.select(1, 0);
    const at::Tensor inputs = data_.inputs.index_select(0, indexes);
    return {{augmenter_ ? augmenter_->apply(inputs, table) : inputs,
             data_.targets.index_select(0, indexes)}};
  }

 private:
  Samples data_;
  std::optional<Augmenter> augmenter_;
};

Samples gather_from(const Dataset& data, std::span<const Pick> picks) {
  const c10::NoGradGuard no_grad;
  std::vector<std::int64_t> indexes;
  for (const Pick& pick : picks) indexes.push_back(pick.index);
  Samples batch = data.batch(indexes);
  for (const at::Tensor& part : {batch.inputs, batch.targets}) {
    if (part.dim() > 0 && part.is_cpu() && part.size(0) == std::ssize(picks)) continue;
    throw InvalidInput(c10::str("Dataset::batch was asked for ", picks.size(),
                                " samples and gave a tensor of ", part.sizes(),
                                "; both must be on the CPU, with a row for each sample"));
  }
  return batch;
}

class CpuBatchMaker final : public BatchMaker {
 public:
  CpuBatchMaker(std::shared_ptr<const Dataset> data, std::optional<Images> images)
      : data_(std::move(data)), images_(std::move(images)) {}

  Prepared prepare(std::span<const Pick> picks) const override {
    const Samples batch = gather_from(*data_, picks);
    return {{images_ ? transformed(batch.inputs, picks, *images_) : batch.inputs, batch.targets}};
  }

 private:
  static at::Tensor transformed(const at::Tensor& inputs, std::span<const Pick> picks,
                                const Images& images) {
    const Normaliser normaliser = normaliser_of(images, inputs);
    at::Tensor result = at::empty(inputs.sizes(), at::kFloat);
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
};

class UploadingBatchMaker final : public BatchMaker {
 public:
  UploadingBatchMaker(std::shared_ptr<const Dataset> data, std::optional<Images> images,
                      c10::Device device)
      : data_(std::move(data)),
        images_(std::move(images)),
        device_(device),
        uploads_(c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device)) {}

  Prepared prepare(std::span<const Pick> picks) const override {
    const c10::DeviceGuard guard(device_);  // Pinning on a new thread would open GPU 0.
    const Samples batch = gather_from(*data_, picks);
    const auto pinned = [&](const at::Tensor& tensor) {
      return empty_for(device_, tensor.sizes(), tensor.scalar_type()).copy_(tensor.detach());
    };
    return {{pinned(batch.inputs), pinned(batch.targets)},
            images_ ? table_of(picks, device_) : at::Tensor()};
  }

  /// The host runs ahead of the GPU, so the upload overlaps the step before.
  Samples deliver(Prepared batch) override {
    const c10::Stream training = c10::impl::VirtualGuardImpl(device_.type()).getStream(device_);
    Samples& samples = batch.samples;
    for (at::Tensor* tensor : {&samples.inputs, &samples.targets, &batch.table}) {
      if (!tensor->defined()) continue;
      const c10::StreamGuard on_uploads(uploads_);
      *tensor = tensor->to(device_, tensor->scalar_type(), /*non_blocking=*/true);
      tensor->record_stream(training);
    }
    uploaded_.record(uploads_);
    uploaded_.block(training);
    if (!images_) return std::move(samples);
    if (!augmenter_ || !augmenter_->suits(samples.inputs))
      augmenter_.emplace(*images_, samples.inputs, device_);
    return {augmenter_->apply(samples.inputs, batch.table), samples.targets};
  }

 private:
  std::shared_ptr<const Dataset> data_;
  std::optional<Images> images_;
  c10::Device device_;
  c10::Stream uploads_;
  c10::Event uploaded_{c10::kCUDA};
  std::optional<Augmenter> augmenter_;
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
    if (!all.is_contiguous() || all.numel() == 0) {
      const at::Tensor wanted = at::empty({std::ssize(indexes)}, at::kLong);
      std::ranges::copy(indexes, wanted.data_ptr<std::int64_t>());
      return all.index_select(0, wanted);
    }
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
  if (!device.is_cuda()) return std::make_unique<CpuBatchMaker>(std::move(data), images);
  return std::make_unique<UploadingBatchMaker>(std::move(data), images, device);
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
