#include "trainers/torch/optimizer_state.h"

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include "runtime/overloaded.h"
#include "trainers/torch/tensor_entries.h"

namespace corral::detail {
namespace {

namespace optim = torch::optim;

// Each of these calls `visit(name, field)` for every field of one kind of state.

void each_field(optim::SGDParamState& state, const auto& visit) {
  visit("momentum_buffer", state.momentum_buffer());
}

void each_field(optim::RMSpropParamState& state, const auto& visit) {
  visit("step", state.step());
  visit("square_avg", state.square_avg());
  visit("momentum_buffer", state.momentum_buffer());
  visit("grad_avg", state.grad_avg());
}

template <class AdamState>
void each_field(AdamState& state, const auto& visit) {
  visit("step", state.step());
  visit("exp_avg", state.exp_avg());
  visit("exp_avg_sq", state.exp_avg_sq());
  visit("max_exp_avg_sq", state.max_exp_avg_sq());
}

/// Calls `use` with a blank state of the optimizer's kind.
void with_blank_state(optim::Optimizer& optimizer, const auto& use) {
  if (dynamic_cast<optim::SGD*>(&optimizer) != nullptr) {
    use(optim::SGDParamState());
  } else if (dynamic_cast<optim::Adam*>(&optimizer) != nullptr) {
    use(optim::AdamParamState());
  } else if (dynamic_cast<optim::AdamW*>(&optimizer) != nullptr) {
    use(optim::AdamWParamState());
  } else if (dynamic_cast<optim::RMSprop*>(&optimizer) != nullptr) {
    use(optim::RMSpropParamState());
  } else {
    throw InvalidInput(
        "track() knows the state of SGD, Adam, AdamW and RMSprop; save another optimizer's in "
        "save() and load()");
  }
}

/// RMSprop makes its momentum only at its first step, and a mutation may turn momentum on later.
void add_missing_fields(optim::RMSpropParamState& state, const std::string& parameter) {
  if (!state.square_avg().defined()) {
    throw Error("the checkpoint has no tensor '" + parameter +
                ".square_avg', so it is not RMSprop's; under PBT, the choice of optimizer must be "
                "a constant");
  }
  if (!state.momentum_buffer().defined()) state.momentum_buffer(at::zeros_like(state.square_avg()));
}

void add_missing_fields(optim::OptimizerParamState& /*state*/, const std::string& /*parameter*/) {}

}  // namespace

void check_optimizer(optim::Optimizer& optimizer) {
  with_blank_state(optimizer, [](const auto&) {});
}

std::vector<at::Tensor> parameters_of(const optim::Optimizer& optimizer) {
  std::vector<at::Tensor> all;
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    all.insert(all.end(), group.params().begin(), group.params().end());
  }
  return all;
}

NamedTensors optimizer_state(optim::Optimizer& optimizer, const ParameterNamer& name_of) {
  NamedTensors saved;
  with_blank_state(optimizer, [&]<class State>(const State& /*blank*/) {
    for (const at::Tensor& parameter : parameters_of(optimizer)) {
      const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (found == optimizer.state().end()) continue;
      const std::string prefix = name_of(parameter) + ".";
      each_field(dynamic_cast<State&>(*found->second),
                 Overloaded{[&](const char* name, std::int64_t count) {
                              saved[prefix + name] = at::scalar_tensor(count, at::kLong);
                            },
                            [&](const char* name, const at::Tensor& tensor) {
                              if (tensor.defined()) saved[prefix + name] = tensor;
                            }});
    }
  });
  return saved;
}

void set_optimizer_state(optim::Optimizer& optimizer, const ParameterNamer& name_of,
                         NamedTensors saved, Restorer restorer) {
  optimizer.state().clear();
  with_blank_state(optimizer, [&]<class State>(const State& blank) {
    for (const at::Tensor& parameter : parameters_of(optimizer)) {
      auto state = std::make_unique<State>(blank);
      const std::size_t left_before = saved.size();
      each_field(*state, [&]<class Field>(const char* name, Field& field) {
        const auto found = saved.extract(name_of(parameter) + "." + name);
        if (!found) return;
        const at::Tensor& source = found.mapped();
        if constexpr (std::is_same_v<Field, at::Tensor>) {
          if (source.sizes() != parameter.sizes()) {
            throw Error(c10::str("optimizer state '", found.key(), "' is ", source.sizes(),
                                 ", but its parameter is ", parameter.sizes()));
          }
          field = at::empty_like(parameter.detach());
          restorer.fill(field, source);
        } else {
          field = source.item<std::int64_t>();
        }
      });
      if (saved.size() == left_before) continue;
      add_missing_fields(*state, name_of(parameter));
      optimizer.state()[parameter.unsafeGetTensorImpl()] = std::move(state);
    }
  });
  if (!saved.empty()) {
    throw Error("the optimizer has no place for the checkpoint's tensor '" + saved.begin()->first +
                "', which is of another kind of optimizer or of another parameter; under PBT, the "
                "choice of optimizer must be a constant");
  }
}

}  // namespace corral::detail
