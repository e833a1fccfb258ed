#include "operators/twin_kernel.h"

#include <algorithm>
#include <utility>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ops/empty_strided.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

#include "model/counts.h"
#include "model/devices.h"
#include "model/memory.h"
#include "model/timeline.h"

namespace stand_in {
namespace {

using at::Tensor;
using c10::IValue;

/// The host code of these needs a library that is not played, or acts on results.
bool cannot_run_dry(const std::string& base) {
  constexpr std::array kParts{"convolution", "linalg", "fft", "special"};
  return base == "equal" || std::ranges::any_of(kParts, [&](const char* part) {
           return base.find(part) != std::string::npos;
         });
}

auto dry_pass_scope(bool dry) {
  return c10::make_scope_exit([was = std::exchange(is_dry_pass(), dry)] { is_dry_pass() = was; });
}

void append_tensors(const IValue& value, std::vector<Tensor>& tensors) {
  if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
  if (!value.isList()) return;
  for (const IValue& item : value.toListRef()) append_tensors(item, tensors);
}

std::vector<Tensor> tensors_in(c10::ArrayRef<IValue> values) {
  std::vector<Tensor> tensors;
  for (const IValue& value : values) append_tensors(value, tensors);
  return tensors;
}

template <class Replace>
IValue with_tensors_replaced(const IValue& value, const Replace& replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  const c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& item : value.toListRef()) list.push_back(with_tensors_replaced(item, replace));
  return list;
}

/// A CPU tensor on the same memory.
Tensor host_view(const Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  c10::Storage same(c10::Storage::use_byte_size_t(), storage.nbytes(),
                    c10::DataPtr(host_address(storage.data()), c10::kCPU),
                    c10::GetAllocator(c10::kCPU), /*resizable=*/true);
  Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(same), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                    tensor.storage_offset());
  view._set_conj(tensor.is_conj());
  view._set_neg(tensor.is_neg());
  return view;
}

c10::Device device_of(const c10::Stack& arguments) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  for (const IValue& argument : arguments) {
    if (argument.isDevice() && argument.toDevice().is_cuda() && argument.toDevice().has_index())
      return argument.toDevice();
    for (const Tensor& tensor : tensors_in(argument)) {
      if (tensor.is_cuda()) return tensor.device();
    }
  }
  return {c10::kCUDA, c10::cuda::current_device()};
}

}  // namespace

/// One call of the operator.
class TwinKernel::Call {
 public:
  Call(const TwinKernel& kernel, const c10::OperatorHandle& op, c10::Stack arguments)
      : kernel_(kernel),
        op_(op),
        arguments_(std::move(arguments)),
        device_(device_of(arguments_)),
        on_device_(device_),
        stream_(c10::cuda::getCurrentCUDAStream(device_.index()).stream()) {}

  c10::Stack run(c10::DispatchKeySet keys) {
    if (kernel_.draws_numbers_) generator_ = take_generator();
    const std::uint64_t launched_before = own_launches();
    if (kernel_.has_dry_pass_) {
      dry_results_ = arguments_;
      const auto dry = dry_pass_scope(true);
      kernel_.real_.callBoxed(op_, keys, &dry_results_);
    } else {
      require_one_device();
    }
    // The kernels of cuBLAS and cuDNN do not show.
    if (own_launches() == launched_before && !copies_onto_itself()) count(Counter::launches);
    C10_CUDA_CHECK(cudaFree(nullptr));  // Fails, as a launch would, if the GPU is lost.
    const double takes_s = seconds_if_too_large();
    Timeline::get().begin(stream_, takes_s);
    if (takes_s > 0) return poisoned_dry_results();
    if (waits_for_the_gpu()) c10::cuda::stream_synchronize(stream_);
    c10::Stack host = host_arguments();
    run_twin(host);
    copy_back_resized();
    return results_from(host);
  }

 private:
  /// Its numbers follow from the CUDA generator's seed and offset, so that state matters as it does
  /// on a GPU.
  at::Generator take_generator() const {
    at::Generator own = at::globalContext().defaultGenerator(device_);
    for (const IValue& argument : arguments_) {
      if (argument.isGenerator()) own = argument.toGenerator();
    }
    TORCH_CHECK(own.device().is_cuda(), "Expected a 'cuda' device type for generator but found '",
                own.device(), "'");
    const std::uint64_t seed =
        c10::twang_mix64(c10::twang_mix64(own.current_seed()) + own.get_offset());
    own.set_offset(own.get_offset() + 4);
    return at::detail::createCPUGenerator(seed);
  }

  bool copies_onto_itself() const {
    return kernel_.base_ == "copy_" && arguments_[0].toTensor().is_set_to(arguments_[1].toTensor());
  }

  /// The check that a dry pass would have made. Indexes may be on the CPU.
  void require_one_device() const {
    if (kernel_.base_.find("index") != std::string::npos) return;
    for (const Tensor& tensor : tensors_in(arguments_)) {
      TORCH_CHECK(tensor.device() == device_ || (tensor.is_cpu() && tensor.dim() == 0),
                  "Expected all tensors to be on the same device, but found at least two devices, ",
                  device_, " and ", tensor.device(), "! (stand-in, in ", kernel_.name_, ")");
    }
  }

  /// A matrix product that would take a CPU minutes is not computed, and only keeps its stream
  /// busy for as long as a GPU would be. Tests use it to see whether the host waits for the GPU.
  double seconds_if_too_large() const {
    constexpr double kMostOperations = 5e11;
    constexpr double kOperationsPerSecond = 5e13;
    if (kernel_.name_ != "aten::mm") return 0;
    const double operations = 2.0 * static_cast<double>(arguments_[0].toTensor().numel()) *
                              static_cast<double>(arguments_[1].toTensor().size(1));
    return operations > kMostOperations ? operations / kOperationsPerSecond : 0;
  }

  /// One NaN is enough to spoil any use of a product that was not computed.
  c10::Stack poisoned_dry_results() const {
    const auto real = dry_pass_scope(false);
    host_view(dry_results_[0].toTensor()).select(0, 0).fill_(NAN);
    return dry_results_;
  }

  bool waits_for_the_gpu() const {
    if (kernel_.base_ != "index") return kernel_.reads_back_;
    const auto is_mask = [](const Tensor& index) { return index.element_size() == 1; };
    return std::ranges::any_of(tensors_in(arguments_[1]), is_mask);
  }

  bool writes_argument(std::size_t index) const {
    constexpr std::size_t kIsTraining = 5;
    const c10::Argument& formal = op_.schema().arguments()[index];
    // This schema does not admit that training updates the running statistics.
    if (kernel_.base_ == "native_batch_norm" && formal.name().starts_with("running_"))
      return arguments_[kIsTraining].toBool();
    return formal.alias_info() != nullptr && formal.alias_info()->isWrite();
  }

  void access(const Tensor& tensor, bool writes) const {
    if (tensor.numel() == 0) return;
    std::int64_t elements = 1;
    for (std::int64_t axis = 0; axis < tensor.dim(); ++axis)
      elements += (tensor.size(axis) - 1) * tensor.stride(axis);
    const Access access{tensor.const_data_ptr(),
                        static_cast<std::size_t>(elements * tensor.element_size()), writes,
                        kernel_.name_.c_str()};
    TORCH_CHECK(ordinal_of(access.pointer) == tensor.get_device() &&
                    is_allocated(access.pointer, access.bytes),
                "CUDA error: an illegal memory access was encountered (stand-in: ", kernel_.name_,
                " on memory that is not ", tensor.device(), "'s)");
    Timeline::get().access(stream_, access);
  }

  Tensor host_argument(const Tensor& tensor, bool writes) {
    if (!tensor.is_cuda()) return tensor;
    // Inside another operator's dry pass only the shapes are wanted, and nothing may be written.
    if (is_dry_pass()) return host_view(tensor).clone();
    access(tensor, writes);
    for (const auto& [original, view] : views_) {
      if (original.is_same(tensor)) return view;
    }
    return views_.emplace_back(tensor, host_view(tensor)).second;
  }

  c10::Stack host_arguments() {
    c10::Stack host;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (generator_ && op_.schema().arguments()[i].name() == "generator") {
        host.emplace_back(std::exchange(generator_, std::nullopt));
      } else if (arguments_[i].isDevice()) {
        host.emplace_back(c10::Device(c10::kCPU));
      } else {
        host.push_back(with_tensors_replaced(arguments_[i], [&](const Tensor& tensor) {
          return host_argument(tensor, writes_argument(i));
        }));
      }
    }
    return host;
  }

  /// A twin that takes no generator draws from the CPU's own, which is lent to it.
  void run_twin(c10::Stack& host) const {
    const auto real = dry_pass_scope(false);
    at::Generator cpu = at::detail::getDefaultCPUGenerator();
    const Tensor state_before = generator_ ? cpu.get_state() : Tensor();
    if (generator_) cpu.set_current_seed(generator_->current_seed());
    op_.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &host);
    if (generator_) cpu.set_state(state_before);
  }

  /// The twin may have resized an `out` argument, and so moved it off the device's memory.
  void copy_back_resized() const {
    for (const auto& [original, view] : views_) {
      if (view.sizes() == original.sizes() &&
          view.storage().data() == host_address(original.storage().data()))
        continue;
      const Tensor values = view.clone();
      host_view(original.resize_(view.sizes())).copy_(values);
    }
  }

  /// Puts the twin's result into the dry pass's, if that has the right shape.
  Tensor on_device(const Tensor& result, Tensor target) const {
    if (!target.defined() || !target.is_cuda() || target.sizes() != result.sizes() ||
        target.dtype() != result.dtype()) {
      const Tensor dense = result.is_non_overlapping_and_dense() ? result : result.contiguous();
      target = at::empty_strided(dense.sizes(), dense.strides(), result.options().device(device_));
    }
    access(target, /*writes=*/true);
    host_view(target).copy_(result);
    return target;
  }

  /// The argument that a result is, as in an in-place operator.
  std::optional<std::size_t> argument_returned_as(const c10::Argument& result) const {
    const std::vector<c10::Argument>& formal = op_.schema().arguments();
    for (std::size_t i = 0; result.alias_info() != nullptr && i < formal.size(); ++i) {
      if (formal[i].alias_info() != nullptr && *formal[i].alias_info() == *result.alias_info())
        return i;
    }
    return std::nullopt;
  }

  c10::Stack results_from(const c10::Stack& host) const {
    c10::Stack results;
    for (std::size_t i = 0; i < op_.schema().returns().size(); ++i) {
      if (const auto argument = argument_returned_as(op_.schema().returns()[i])) {
        results.push_back(arguments_[*argument]);
        continue;
      }
      const std::vector<Tensor> targets =
          kernel_.has_dry_pass_ ? tensors_in(dry_results_[i]) : std::vector<Tensor>();
      std::size_t next = 0;
      results.push_back(with_tensors_replaced(host[i], [&](const Tensor& result) {
        return on_device(result, next < targets.size() ? targets[next++] : Tensor());
      }));
    }
    return results;
  }

  const TwinKernel& kernel_;
  const c10::OperatorHandle& op_;
  c10::Stack arguments_;
  c10::Device device_;
  c10::cuda::CUDAGuard on_device_;
  cudaStream_t stream_;
  std::optional<at::Generator> generator_;  ///< Until an argument has taken it.
  c10::Stack dry_results_;
  std::vector<std::pair<Tensor, Tensor>> views_;  ///< Each CUDA argument, and its host view.
};

TwinKernel::TwinKernel(const c10::OperatorHandle& op)
    : name_(c10::toString(op.operator_name())),
      base_(op.operator_name().name.substr(std::string_view("aten::").size())),
      real_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CUDA)),
      draws_numbers_(op.hasTag(at::Tag::nondeterministic_seeded)),
      reads_back_(op.hasTag(at::Tag::dynamic_output_shape) ||
                  op.hasTag(at::Tag::data_dependent_output)),
      has_dry_pass_(!reads_back_ && !cannot_run_dry(base_)) {}

void TwinKernel::operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                            c10::Stack* stack) {
  const auto first = stack->end() - std::ssize(op.schema().arguments());
  // A copy between devices is PyTorch's own code, down to cudaMemcpyAsync.
  const bool crosses_devices =
      base_ == "copy_" && first[0].toTensor().device() != first[1].toTensor().device();
  if (crosses_devices || (is_dry_pass() && has_dry_pass_)) {
    real_.callBoxed(op, keys, stack);
    return;
  }
  const c10::impl::ExcludeDispatchKeyGuard below_autograd(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  const c10::Stack results = Call(*this, op, {first, stack->end()}).run(keys);
  stack->erase(first, stack->end());
  stack->insert(stack->end(), results.begin(), results.end());
}

}  // namespace stand_in
