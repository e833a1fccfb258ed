#pragma once

#include <memory>
#include <span>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include "trainers/host_collective.h"

namespace corral::detail {

/// Exchanges contiguous tensors among a trial's ranks, in the background and in the order asked.
/// Every rank makes the same calls, and leaves the tensors alone until `wait`. A Watchdog ends
/// an exchange that fails or hangs.
class Collective {
 public:
  virtual ~Collective() = default;

  /// Whether this is rank 0.
  virtual bool is_root() const = 0;

  /// Allocates a flat tensor that is quick to average. No exchange may be in flight.
  virtual at::Tensor make_bucket(std::int64_t elements, const at::TensorOptions& options) {
    return at::empty({elements}, options);
  }

  /// Replaces a floating-point tensor with its mean over the ranks, the same bits on each.
  virtual void average(const at::Tensor& tensor) = 0;

  /// Replaces a tensor with rank 0's.
  virtual void broadcast(const at::Tensor& tensor) = 0;

  /// Work issued after this sees the results. On a GPU the stream waits, and not the host.
  virtual void wait() = 0;

  // These two work in host memory, at once, without waiting for the GPU. Call them after `wait`.

  /// Whether `holds` is true on any rank. It costs one barrier, and a sum costs two.
  virtual bool any_on_host(bool holds) = 0;
  virtual void sum_on_host(std::span<float> values) = 0;
};

/// A Collective that exchanges through `host`, on a thread of its own.
std::unique_ptr<Collective> make_cpu_collective(HostCollective& host);

/// A Collective that uses NCCL, on a CUDA stream of its own. `host` carries the communicator's id.
std::unique_ptr<Collective> make_nccl_collective(HostCollective& host, c10::Device device);

}  // namespace corral::detail
