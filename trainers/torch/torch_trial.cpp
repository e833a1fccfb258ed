#include "corral/trainers/torch/torch_trial.h"

#include <list>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/DeviceGuard.h>
#include <torch/nn/module.h>

#include "corral/actors/rank.h"
#include "corral/scheduler/search/random.h"
#include "corral/trainers/attempt.h"
#include "corral/trainers/torch/data_parallel.h"
#include "corral/trainers/torch/optimizer_state.h"

namespace corral {
namespace {

using namespace detail;

c10::Device device_of(const Trial& trial) {
  const std::optional<int> ordinal = trial.device();
  if (!ordinal) return c10::kCPU;
#ifndef CORRAL_WITH_NCCL
  throw Error(
      "this program was built with a CPU-only LibTorch, so it cannot train on its GPUs; build it "
      "with a CUDA one, or use --simulate or gpus: 0");
#endif
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(*ordinal)};
}

Collective& collective_for(Trial& trial, [[maybe_unused]] c10::Device device) {
  RankServices& services = Attempt::of(trial).services();
  if (!services.tensor_collective) {
    refuse_shared_gpus(trial);
    std::shared_ptr<Collective> made;
#ifdef CORRAL_WITH_NCCL
    if (device.is_cuda()) made = make_nccl_collective(services.collective, device);
#endif
    services.tensor_collective = made ? made : make_cpu_collective(services.collective);
  }
  return *static_cast<Collective*>(services.tensor_collective.get());
}

std::map<std::string, at::Generator> generators_for(c10::Device device) {
  if (device.is_cuda()) at::globalContext().lazyInitDevice(c10::kCUDA);
  return {{"cpu", at::globalContext().defaultGenerator(c10::kCPU)},
          {c10::DeviceTypeName(device.type(), /*lower_case=*/true),
           at::globalContext().defaultGenerator(device)}};
}

/// Seeds and checkpoints one rank's generators.
///
/// Setting up a trainable draws numbers too, as for a model's first weights. So that training
/// resumes with the very next number, a restored state is applied again after each step of set-up.
class Generators {
 public:
  Generators(Trial& trial, c10::Device device)
      : trial_(trial), generators_(generators_for(device)) {
    const std::uint64_t seed = Random(trial.seed()).branch(trial.rank()).next();
    for (auto& entry : generators_) entry.second.set_current_seed(seed);
    trial.track([this](Checkpoint& checkpoint) { save(checkpoint); },
                [this](const Checkpoint& checkpoint) { load(checkpoint); });
  }
  Generators(const Generators&) = delete;
  Generators& operator=(const Generators&) = delete;

  void after_set_up_step() {
    set_up_begun_ = true;
    if (trial_.iteration() != restored_at_) return;
    for (auto& [kind, generator] : generators_) {
      if (restored_.contains(kind)) generator.set_state(restored_.at(kind));
    }
  }

 private:
  void save(Checkpoint& checkpoint) const {
    NamedTensors states;
    for (const auto& [kind, generator] : generators_) states[kind] = generator.get_state();
    put_tensors(checkpoint, "generators", states, Scope::per_rank);
  }

  void load(const Checkpoint& checkpoint) {
    for (const auto& [kind, state] : get_tensors(checkpoint, "generators"))
      restored_[kind] = state.clone();
    restored_at_ = trial_.iteration();
    if (set_up_begun_) after_set_up_step();
  }

  const Trial& trial_;
  std::map<std::string, at::Generator> generators_;
  NamedTensors restored_;
  std::int64_t restored_at_ = -1;
  bool set_up_begun_ = false;
};

void check_batches(const Samples& data, std::int64_t batch_size) {
  if (batch_size < 1)
    throw InvalidInput(c10::str("the batch size is ", batch_size, "; it must be 1 or more"));
  if (data.targets.size(0) != data.size()) {
    throw InvalidInput(
        c10::str("the data has ", data.size(), " inputs but ", data.targets.size(0), " targets"));
  }
}

}  // namespace

struct TorchTrial::State {
  Trial& trial;
  c10::Device device;
  c10::DeviceGuard on_device;
  Generators generators;
  std::list<DataParallel> models;
  std::map<const c10::TensorImpl*, std::string> parameter_names;

  explicit State(Trial& own)
      : trial(own), device(device_of(own)), on_device(device), generators(own, device) {}
};

TorchTrial::TorchTrial(Trial& trial) : state_(std::make_unique<State>(trial)) {
  // OpenMP read its variables when the launcher loaded it, long before this rank was placed.
  const int threads = current_rank().placement.ranks.at(trial.rank()).threads;
  if (threads > 0) at::set_num_threads(threads);
}

TorchTrial::~TorchTrial() = default;

Trial& TorchTrial::trial() const { return state_->trial; }

c10::Device TorchTrial::device() const { return state_->device; }

void TorchTrial::track(torch::nn::Module& model, const std::string& name,
                       const TrackOptions& options) {
  model.to(device());
  NamedTensors saved;
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> buffers;
  for (const auto& parameter : model.named_parameters()) {
    if (options.save_frozen || parameter->requires_grad()) saved[parameter.key()] = *parameter;
    // Two models may share a layer, which the first then looks after.
    if (state_->parameter_names
            .emplace(parameter->unsafeGetTensorImpl(), name + "." + parameter.key())
            .second) {
      parameters.push_back(*parameter);
    }
  }
  for (const auto& buffer : model.named_buffers()) buffers.push_back(saved[buffer.key()] = *buffer);

  if (trial().world_size() > 1)
    state_->models.emplace_back(parameters, buffers, collective_for(trial(), device()));
  trial().track(
      [name, saved](Checkpoint& checkpoint) { put_tensors(checkpoint, name, saved); },
      [name, saved](const Checkpoint& checkpoint) { load_tensors(checkpoint, name, saved); });
  state_->generators.after_set_up_step();
}

void TorchTrial::track(torch::optim::Optimizer& optimizer, const std::string& name) {
  const ParameterNamer name_of = [this, name](const at::Tensor& parameter) {
    const auto found = state_->parameter_names.find(parameter.unsafeGetTensorImpl());
    if (found == state_->parameter_names.end()) {
      throw InvalidInput("'" + name +
                         "' updates a parameter that is in no tracked model; track(model) before "
                         "track(optimizer)");
    }
    return found->second;
  };
  check_optimizer(optimizer, name_of);
  trial().track(
      [&optimizer, name, name_of](Checkpoint& checkpoint) {
        put_tensors(checkpoint, name, optimizer_state(optimizer, name_of));
      },
      [&optimizer, name, name_of](const Checkpoint& checkpoint) {
        set_optimizer_state(optimizer, name_of, get_tensors(checkpoint, name));
      });
  state_->generators.after_set_up_step();
}

Loader TorchTrial::loader(const Samples& data, std::int64_t batch_size, const std::string& name) {
  check_batches(data, batch_size);
  const auto position = std::make_shared<LoaderPosition>(
      LoaderPosition{.seed = Random(trial().seed()).branch(name).next()});
  trial().track([name, position](Checkpoint& checkpoint) { checkpoint.put(name, *position); },
                [name, position](const Checkpoint& checkpoint) {
                  *position = checkpoint.get<LoaderPosition>(name);
                });
  state_->generators.after_set_up_step();
  return {data, {batch_size, trial().rank(), trial().world_size(), device()}, position};
}

std::vector<Samples> TorchTrial::shard(const Samples& data, std::int64_t batch_size) const {
  check_batches(data, batch_size);
  const std::int64_t last = data.size() * (trial().rank() + 1) / trial().world_size();
  std::vector<Samples> batches;
  for (std::int64_t first = data.size() * trial().rank() / trial().world_size(); first < last;
       first += batch_size) {
    const std::int64_t count = std::min(batch_size, last - first);
    batches.push_back({data.inputs.narrow(0, first, count).to(device()),
                       data.targets.narrow(0, first, count).to(device())});
  }
  return batches;
}

}  // namespace corral
