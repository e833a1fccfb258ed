#include "trainers/torch/generators.h"

#include <ATen/Context.h>
#include <ATen/ops/scalar_tensor.h>

#include "runtime/random.h"
#include "trainers/torch/tensor_entries.h"

namespace corral::detail {

Generators::Generators(Trial& trial, c10::Device device) : trial_(trial) {
  if (device.is_cuda()) at::globalContext().lazyInitDevice(c10::kCUDA);
  for (const c10::Device each : {c10::Device(c10::kCPU), device}) {
    generators_[c10::DeviceTypeName(each.type(), /*lower_case=*/true)] =
        at::globalContext().defaultGenerator(each);
  }
  seed();
  trial.track([this](Checkpoint& checkpoint) { save(checkpoint); },
              [this](const Checkpoint& checkpoint) { load(checkpoint); });
}

void Generators::after_set_up_step() {
  set_up_begun_ = true;
  if (trial_.iteration() != restored_at_) return;
  for (auto& [kind, generator] : generators_) {
    if (restored_.contains(kind)) generator.set_state(restored_.at(kind));
  }
}

/// The seed includes the iteration, so that a generator that is missing from a checkpoint does not
/// repeat the first iteration's numbers.
void Generators::seed() {
  const std::uint64_t seed = Random(trial_.seed()).branch(trial_.rank()).next();
  for (auto& entry : generators_) entry.second.set_current_seed(seed + trial_.iteration());
}

void Generators::save(Checkpoint& checkpoint) const {
  NamedTensors states{{"rank", at::scalar_tensor(trial_.rank(), at::kLong)}};
  for (const auto& [kind, generator] : generators_) states[kind] = generator.get_state();
  put_tensors(checkpoint, "generators", states, Scope::per_rank);
}

void Generators::load(const Checkpoint& checkpoint) {
  const NamedTensors saved = get_tensors(checkpoint, "generators");
  restored_.clear();
  // If there are more ranks than saved the checkpoint, an extra rank gets another rank's entry. It
  // must not use that state, or both would draw the same numbers.
  if (saved.at("rank").item<int>() == trial_.rank()) {
    for (const auto& [kind, state] : saved) restored_[kind] = state.clone();
  }
  restored_at_ = trial_.iteration();
  if (set_up_begun_) after_set_up_step();
}

}  // namespace corral::detail
