#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

namespace corral::detail {

/// Moves tensors between one GPU and ordinary host memory, on the current stream.
///
/// A copy to or from such memory blocks, once for each tensor. So these go through two pinned
/// buffers: the GPU works on one while the host works on the other.
class Staging {
 public:
  explicit Staging(c10::Device device);

  /// Copies `source` to row-major bytes, which are whole only after `finish`.
  void download(const at::Tensor& source, std::span<std::byte> to);
  void finish();

  /// Fills a contiguous tensor. Work that is issued later sees the values.
  void upload(std::span<const std::byte> from, const at::Tensor& target);

 private:
  struct Download {
    const std::byte* from;
    std::span<std::byte> to;
  };
  struct Half {
    at::Tensor pinned;
    std::size_t used_bytes = 0;
    std::vector<Download> downloads;
    c10::Event done{c10::kCUDA};
  };

  /// The next free bytes of pinned memory: at least one, and at most `wanted_bytes`.
  at::Tensor take(std::size_t wanted_bytes);
  void turn();

  c10::Device device_;
  std::array<Half, 2> halves_;  ///< The first is being filled.
};

}  // namespace corral::detail
