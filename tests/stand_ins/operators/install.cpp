// Gives a TwinKernel to each CUDA operator that has a CPU twin, when this library is loaded. Any
// other operator that launches a kernel is a gap.

#include <algorithm>
#include <set>

#include <ATen/Context.h>

#include "operators/twin_kernel.h"

namespace stand_in {
namespace {

using c10::DispatchKey;

bool is_a_view(const c10::OperatorHandle& op) {
  return std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
}

bool has_cpu_twin(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CPU) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
         op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional);
}

bool launches_kernels(const c10::OperatorHandle& op) {
  // These launch nothing, or only copy through the runtime.
  static const std::set<std::string> kHostOnly{"aten::empty",
                                               "aten::empty_strided",
                                               "aten::resize_",
                                               "aten::_resize_output_",
                                               "aten::set_",
                                               "aten::is_set_to",
                                               "aten::record_stream",
                                               "aten::is_pinned",
                                               "aten::_pin_memory",
                                               "aten::_local_scalar_dense",
                                               "aten::_efficientzerotensor",
                                               "aten::_fused_sdp_choice"};
  // These serve all devices, but choose a CUDA kernel without going through the dispatcher again.
  static const std::set<std::string> kChooseAKernel{
      "aten::copy_", "aten::convolution", "aten::_convolution", "aten::convolution_backward"};
  const std::string& name = op.operator_name().name;
  if (!name.starts_with("aten::") || kHostOnly.contains(name) || is_a_view(op)) return false;
  return op.hasKernelForDispatchKey(DispatchKey::CUDA) || kChooseAKernel.contains(name);
}

/// With these on, batch norm, recurrent layers and attention choose operators that have no twin.
void turn_off_cudnn_and_fused_attention() {
  at::Context& context = at::globalContext();
  context.setUserEnabledCuDNN(false);
  context.setSDPUseFlash(false);
  context.setSDPUseMemEfficient(false);
  context.setSDPUseCuDNN(false);
}

struct IgnoreWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

[[gnu::constructor]] void install() {
  IgnoreWarnings ignore;  // That a kernel is being overridden.
  const c10::WarningUtils::WarningHandlerGuard quiet(&ignore);
  turn_off_cudnn_and_fused_attention();
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  // Never freed, since freeing a handle would bring the real kernel back.
  static auto& handles = *new std::vector<c10::RegistrationHandleRAII>();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !launches_kernels(*op) || !has_cpu_twin(*op)) continue;
    auto kernel = c10::BoxedKernel::makeFromFunctor(std::make_unique<TwinKernel>(*op));
    handles.push_back(dispatcher.registerImpl(
        name, DispatchKey::CUDA, c10::KernelFunction::makeFromBoxedKernel(std::move(kernel)),
        std::nullopt, nullptr, "stand-in"));
  }
}

}  // namespace
}  // namespace stand_in
