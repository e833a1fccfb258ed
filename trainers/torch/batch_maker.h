#pragma once

#include <memory>
#include <optional>
#include <span>

#include "corral/torch/data.h"
#include "trainers/data/images.h"

namespace corral::detail {

/// Turns picks into batches.
class BatchMaker {
 public:
  virtual ~BatchMaker() = default;
  virtual Samples make(std::span<const Pick> picks) const = 0;
};

/// Copies `data` to the device once, and makes each batch there without waiting for it.
std::unique_ptr<BatchMaker> make_on_device(const Samples& data, const std::optional<Images>& images,
                                           c10::Device device);

/// Makes each batch in host memory, on any thread. The memory is pinned if `device` is a GPU.
std::unique_ptr<BatchMaker> make_on_host(std::shared_ptr<const Dataset> data,
                                         const std::optional<Images>& images, c10::Device device);

std::shared_ptr<const Dataset> dataset_of(const Samples& data);

/// Whether `data` should be kept on `device`: it is on a GPU already, or takes at most an eighth of
/// the GPU's free memory.
bool fits_on(c10::Device device, const Samples& data);

}  // namespace corral::detail
