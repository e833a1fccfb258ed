#include "corral/torch/optimizers.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

namespace corral {
namespace {

namespace optim = torch::optim;

/// What one call of a fused kernel updates.
struct Batch {
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> gradients;
  std::array<std::vector<at::Tensor>, 3> moments;
};

/// Groups parameters by device, dtype and step count, since one kernel call takes only one of each.
class Batches {
 public:
  Batch& add(const at::Tensor& parameter, std::int64_t step) {
    const c10::Device device = parameter.device();
    Batch& batch = batches_[{step, parameter.scalar_type(), device.type(), device.index()}];
    batch.parameters.push_back(parameter);
    batch.gradients.push_back(parameter.grad());
    return batch;
  }

  void each(const auto& update) const {
    for (const auto& [key, batch] : batches_) update(batch, std::get<0>(key));
  }

 private:
  std::map<std::tuple<std::int64_t, at::ScalarType, c10::DeviceType, c10::DeviceIndex>, Batch>
      batches_;
};

/// The kernels walk each tensor's memory from its start, whatever its strides.
bool same_layout(const at::Tensor& one, const at::Tensor& other) {
  for (std::int64_t dimension = 0; dimension < one.dim(); ++dimension) {
    if (one.size(dimension) > 1 && one.stride(dimension) != other.stride(dimension)) return false;
  }
  return true;
}

bool can_fuse(const at::Tensor& parameter) {
  const at::Tensor& gradient = parameter.grad();
  if (!gradient.defined()) return true;
  const bool has_kernel = parameter.is_cuda() ? parameter.is_floating_point()
                                              : parameter.scalar_type() == at::kFloat ||
                                                    parameter.scalar_type() == at::kDouble;
  return has_kernel && gradient.layout() == at::kStrided && gradient.dtype() == parameter.dtype() &&
         parameter.is_non_overlapping_and_dense() && same_layout(parameter, gradient);
}

bool can_fuse(const optim::Optimizer& optimizer) {
  return std::ranges::all_of(optimizer.param_groups(), [](const optim::OptimizerParamGroup& group) {
    return std::ranges::all_of(group.params(),
                               [](const at::Tensor& each) { return can_fuse(each); });
  });
}

at::Tensor evaluate(const optim::Optimizer::LossClosure& closure) {
  const at::AutoGradMode with_gradients(true);
  return closure ? closure() : at::Tensor();
}

template <class State>
State& state_of(optim::Optimizer& optimizer, const at::Tensor& parameter) {
  std::unique_ptr<optim::OptimizerParamState>& state =
      optimizer.state()[parameter.unsafeGetTensorImpl()];
  if (!state) state = std::make_unique<State>();
  return static_cast<State&>(*state);
}

/// Returns `moment`, after creating it if it is missing and giving it the parameter's layout.
at::Tensor prepare_moment(at::Tensor& moment, const at::Tensor& parameter) {
  if (!moment.defined()) moment = at::zeros_like(parameter);
  if (!same_layout(parameter, moment)) moment = at::empty_like(parameter).copy_(moment);
  return moment;
}

}  // namespace

at::Tensor FusedSgd::step(LossClosure closure) {
  at::Tensor loss = evaluate(closure);
  if (!can_fuse(*this)) {
    SGD::step();
    return loss;
  }
  const at::NoGradGuard no_grad;
  for (const optim::OptimizerParamGroup& group : param_groups()) {
    const auto& options = static_cast<const optim::SGDOptions&>(group.options());
    Batches batches;
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      if (options.momentum() == 0) {
        batches.add(parameter, 0);
        continue;
      }
      at::Tensor& momentum = state_of<optim::SGDParamState>(*this, parameter).momentum_buffer();
      Batch& batch = batches.add(parameter, momentum.defined() ? 2 : 1);
      batch.moments[0].push_back(prepare_moment(momentum, parameter));
    }
    batches.each([&](const Batch& batch, std::int64_t step) {
      at::_fused_sgd_(batch.parameters, batch.gradients, batch.moments[0], options.weight_decay(),
                      options.momentum(), options.lr(), options.dampening(), options.nesterov(),
                      /*maximize=*/false, /*is_first_step=*/step == 1);
    });
  }
  return loss;
}

at::Tensor FusedAdamW::step(LossClosure closure) {
  at::Tensor loss = evaluate(closure);
  if (!can_fuse(*this)) {
    AdamW::step();
    return loss;
  }
  const at::NoGradGuard no_grad;
  for (const optim::OptimizerParamGroup& group : param_groups()) {
    const auto& options = static_cast<const optim::AdamWOptions&>(group.options());
    Batches batches;
    for (const at::Tensor& parameter : group.params()) {
      if (!parameter.grad().defined()) continue;
      auto& state = state_of<optim::AdamWParamState>(*this, parameter);
      Batch& batch = batches.add(parameter, ++state.step());
      batch.moments[0].push_back(prepare_moment(state.exp_avg(), parameter));
      batch.moments[1].push_back(prepare_moment(state.exp_avg_sq(), parameter));
      if (options.amsgrad())
        batch.moments[2].push_back(prepare_moment(state.max_exp_avg_sq(), parameter));
    }
    batches.each([&](const Batch& batch, std::int64_t step) {
      const std::vector steps(batch.parameters.size(),
                              at::full({}, step, batch.parameters[0].options().dtype(at::kFloat)));
      const auto [beta1, beta2] = options.betas();
      at::_fused_adamw_(batch.parameters, batch.gradients, batch.moments[0], batch.moments[1],
                        batch.moments[2], steps, options.lr(), beta1, beta2, options.weight_decay(),
                        options.eps(), options.amsgrad(), /*maximize=*/false);
    });
  }
  return loss;
}

at::Tensor clip_grad_norm(const std::vector<at::Tensor>& parameters, double max_norm) {
  constexpr double kEpsilon = 1e-6;  // As in PyTorch.
  const at::NoGradGuard no_grad;
  std::set<const c10::TensorImpl*> seen;  // A shared parameter is listed once for each use.
  std::vector<at::Tensor> gradients;
  for (const at::Tensor& parameter : parameters) {
    if (parameter.grad().defined() && seen.insert(parameter.unsafeGetTensorImpl()).second)
      gradients.push_back(parameter.grad());
  }
  if (gradients.empty()) return at::zeros({});
  at::Tensor norm = at::stack(at::_foreach_norm(gradients)).norm();
  at::_foreach_mul_(gradients, (max_norm / (norm + kEpsilon)).clamp_max(1));
  return norm;
}

}  // namespace corral
