#pragma once

#include <memory>
#include <optional>
#include <span>

#include "corral/torch/data.h"
#include "trainers/data/images.h"

namespace corral::detail {

/// A batch that may still be in host memory.
struct Prepared {
  Samples samples;
  at::Tensor table{};  ///< Of its picks, if its images are yet to be augmented.
};

/// Turns picks into batches on a device, in two stages.
class BatchMaker {
 public:
  virtual ~BatchMaker() = default;

  /// A maker from `make_on_host` lets any thread call this.
  virtual Prepared prepare(std::span<const Pick> picks) const = 0;

  /// Gives the batch on the device, for use on the current stream. It does not wait for the device.
  virtual Samples deliver(Prepared batch) { return std::move(batch.samples); }
};

/// Copies `data` to the device once, and makes each batch there without waiting for it.
std::unique_ptr<BatchMaker> make_on_device(const Samples& data, const std::optional<Images>& images,
                                           c10::Device device);

/// Gathers each batch in host memory. A GPU gets it as it is stored, from pinned memory and on a
/// stream of its own, and augments it itself.
std::unique_ptr<BatchMaker> make_on_host(std::shared_ptr<const Dataset> data,
                                         const std::optional<Images>& images, c10::Device device);

std::shared_ptr<const Dataset> dataset_of(const Samples& data);

/// Whether `data` should be kept on `device`: it is on a GPU already, or takes at most an eighth of
/// the GPU's free memory.
bool fits_on(c10::Device device, const Samples& data);

}  // namespace corral::detail
