#pragma once

#include <string>

#include <ATen/core/dispatch/Dispatcher.h>

namespace stand_in {

/// Takes the place of one operator's CUDA kernel, and gives real numbers. The operator runs twice.
///
/// The first is the dry pass: PyTorch's own CUDA host code, with launches turned off. It keeps
/// CUDA's checks of arguments, its allocations and the strides of its results. Then the operator's
/// CPU twin computes on the same memory, and its accesses are given to the Timeline.
class TwinKernel final : public c10::OperatorKernel {
 public:
  /// Make it while the real kernel is still registered.
  explicit TwinKernel(const c10::OperatorHandle& op);

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack);

 private:
  class Call;

  std::string name_;  ///< With its overload, as in "aten::add.Tensor".
  std::string base_;  ///< As in "add".
  c10::SafeKernelFunction real_;
  bool draws_numbers_;
  bool reads_back_;  ///< The real one waits for the GPU, to learn a size or a value.
  bool has_dry_pass_;
};

}  // namespace stand_in
