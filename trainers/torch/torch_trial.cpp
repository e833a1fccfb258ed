#include <list>

#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <torch/nn/module.h>

#include "actors/rank.h"
#include "corral/torch/trial.h"
#include "runtime/random.h"
#include "trainers/attempt.h"
#include "trainers/torch/data_parallel.h"
#include "trainers/torch/generators.h"
#include "trainers/torch/gpu.h"
#include "trainers/torch/hogwild.h"
#include "trainers/torch/optimizer_state.h"
#include "trainers/torch/tensor_entries.h"

namespace corral {
namespace {

using namespace detail;

c10::Device enter_device(const Trial& trial) {
  const std::optional<int> ordinal = trial.device();
  if (!ordinal) return c10::kCPU;
  if (!kWithCuda) {
    throw Error(
        "this program was built with a CPU-only LibTorch, so it cannot train on its GPUs; build it "
        "with a CUDA one, or use --simulate or gpus: 0");
  }
  if constexpr (kWithCuda) use_gpu(*ordinal);
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(*ordinal)};
}

Collective& collective_for(Trial& trial, c10::Device device) {
  RankServices& services = Attempt::of(trial).services();
  if (!services.tensor_collective) {
    refuse_shared_gpus(trial);
    std::shared_ptr<Collective> made;
    if constexpr (kWithCuda) {
      if (device.is_cuda()) made = make_nccl_collective(services.collective, device);
    }
    services.tensor_collective = made ? made : make_cpu_collective(services.collective);
  }
  return *static_cast<Collective*>(services.tensor_collective.get());
}

/// `ranks` is null unless all ranks track these tensors together.
void track_tensors(Trial& trial, const std::string& name, const NamedTensors& tensors,
                   c10::Device device, Collective* ranks) {
  trial.track([=](Checkpoint& checkpoint) { put_tensors(checkpoint, name, tensors); },
              [=](const Checkpoint& checkpoint) {
                load_tensors(checkpoint, name, tensors, Restorer(device, ranks));
              });
}

/// Tracks tensors that all ranks share. Rank 0 saves and loads the one copy while the others wait.
void track_shared_tensors(Trial& trial, const std::string& name, const NamedTensors& tensors,
                          c10::Device device) {
  trial.track(
      [=, &trial](Checkpoint& checkpoint) {
        settle_shared(trial, device);
        put_tensors(checkpoint, name, tensors);
      },
      [=, &trial](const Checkpoint& checkpoint) {
        settle_shared(trial, device);
        if (trial.rank() == 0) load_tensors(checkpoint, name, tensors, Restorer(device));
        settle_shared(trial, device);
      });
}

}  // namespace

struct TorchTrial::State {
  struct Tracked {
    std::string name;
    bool hogwild;
  };

  Trial& trial;
  c10::Device device;
  bool has_bfloat16 = true;
  Generators generators;
  std::list<DataParallel> models;
  std::map<const c10::TensorImpl*, Tracked> tensors;

  explicit State(Trial& own) : trial(own), device(enter_device(own)), generators(own, device) {}
};

TorchTrial::TorchTrial(Trial& trial) : state_(std::make_unique<State>(trial)) {
  // OpenMP read its variables when the launcher loaded it, long before this rank was placed.
  const int threads = current_rank().placement.ranks.at(trial.rank()).threads;
  if (threads > 0) at::set_num_threads(threads);
  if constexpr (kWithCuda) {
    if (!device().is_cuda()) return;
    state_->has_bfloat16 = gpu_has_bfloat16(device().index());
    RankServices& services = Attempt::of(trial).services();
    const c10::DeviceIndex ordinal = device().index();
    services.tidy = [=] { release_gpu_memory(ordinal); };
    Attempt::of(trial).govern({.cap = [=](double fraction) { cap_gpu_memory(ordinal, fraction); },
                               .use = [=] { return gpu_allocator_use(ordinal); },
                               .free_bytes = [=] { return gpu_allocator_room(ordinal); }});
    services.is_out_of_memory = [](const std::exception& error) {
      return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr;
    };
  }
}

TorchTrial::~TorchTrial() = default;

Trial& TorchTrial::trial() const { return state_->trial; }

c10::Device TorchTrial::device() const { return state_->device; }

void TorchTrial::track(torch::nn::Module& model, const std::string& name,
                       const TrackOptions& options) {
  model.to(device());
  NamedTensors saved;
  // Returns the tensors that were not tracked yet. A layer may be used twice, or also belong to an
  // earlier model.
  const auto adopt = [&](const torch::OrderedDict<std::string, at::Tensor>& named, bool save_all) {
    std::vector<at::Tensor> adopted;
    for (const auto& item : named) {
      const at::Tensor& tensor = item.value();
      if (save_all || tensor.requires_grad()) saved[item.key()] = tensor;
      const State::Tracked tracked{name + "." + item.key(), options.hogwild};
      if (!state_->tensors.emplace(tensor.unsafeGetTensorImpl(), tracked).second) continue;
      if (options.channels_last && tensor.dim() == 4)
        tensor.set_data(
            tensor.detach().to(tensor.options(), false, false, at::MemoryFormat::ChannelsLast));
      adopted.push_back(tensor);
    }
    return adopted;
  };
  std::vector<at::Tensor> parameters = adopt(model.named_parameters(), options.save_frozen);
  const std::vector<at::Tensor> buffers = adopt(model.named_buffers(), true);

  if (trial().world_size() == 1) {
    track_tensors(trial(), name, saved, device(), nullptr);
  } else if (options.hogwild) {
    parameters.insert(parameters.end(), buffers.begin(), buffers.end());
    share_among_ranks(trial(), parameters, device());
    track_shared_tensors(trial(), name, saved, device());
  } else {
    std::list<DataParallel>& models = state_->models;
    models.emplace_back(parameters, buffers, collective_for(trial(), device()));
    if (models.size() > 1) models.back().follow(*std::next(models.rbegin()));
    track_tensors(trial(), name, saved, device(), &collective_for(trial(), device()));
  }
  state_->generators.after_set_up_step();
}

void TorchTrial::track(torch::optim::Optimizer& optimizer, const std::string& name) {
  const auto find = [this, name](const at::Tensor& parameter) -> const State::Tracked& {
    const auto found = state_->tensors.find(parameter.unsafeGetTensorImpl());
    if (found == state_->tensors.end()) {
      throw InvalidInput("'" + name +
                         "' updates a parameter that is in no tracked model; track(model) before "
                         "track(optimizer)");
    }
    return found->second;
  };
  const ParameterNamer name_of = [find](const at::Tensor& parameter) {
    return find(parameter).name;
  };
  check_optimizer(optimizer);
  Scope scope = Scope::shared;  // Under Hogwild, each rank has moments of its own.
  for (const at::Tensor& parameter : parameters_of(optimizer)) {
    if (find(parameter).hogwild) scope = Scope::per_rank;
  }
  const bool is_replicated = scope == Scope::shared && !state_->models.empty();
  Collective* const ranks = is_replicated ? &collective_for(trial(), device()) : nullptr;
  trial().track(
      [&optimizer, name, name_of, scope](Checkpoint& checkpoint) {
        put_tensors(checkpoint, name, optimizer_state(optimizer, name_of), scope);
      },
      [&optimizer, name, name_of, ranks, device = device()](const Checkpoint& checkpoint) {
        set_optimizer_state(optimizer, name_of, get_tensors(checkpoint, name),
                            Restorer(device, ranks));
      });
  state_->generators.after_set_up_step();
}

Loader TorchTrial::loader(const LoaderData& data, const LoaderOptions& options,
                          const std::string& name) {
  const auto position = std::make_shared<LoaderPosition>(
      LoaderPosition{.seed = Random(trial().seed()).branch(name).next()});
  Loader loader(data, options, {.rank = trial().rank(), .world_size = trial().world_size()},
                device(), position);
  trial().track([name, position](Checkpoint& checkpoint) { checkpoint.put(name, *position); },
                [name, position](const Checkpoint& checkpoint) {
                  *position = checkpoint.get<LoaderPosition>(name);
                });
  state_->generators.after_set_up_step();
  return loader;
}

Loader TorchTrial::shard(const LoaderData& data, const LoaderOptions& options) const {
  return {data,
          options,
          {.rank = trial().rank(), .world_size = trial().world_size(), .training = false},
          device(),
          std::make_shared<LoaderPosition>()};
}

ModeGuard TorchTrial::no_sync() {
  std::vector<DataParallel*> paused;
  for (DataParallel& model : state_->models) {
    if (model.set_syncing(false)) paused.push_back(&model);
  }
  return ModeGuard([paused] {
    for (DataParallel* model : paused) model->set_syncing(true);
  });
}

ModeGuard TorchTrial::autocast(bool enabled) const {
  namespace mode = at::autocast;
  const c10::DeviceType type = device().type();
  const bool was_enabled = mode::is_autocast_enabled(type);
  const at::ScalarType dtype_before = mode::get_autocast_dtype(type);
  mode::set_autocast_enabled(type, enabled && state_->has_bfloat16);
  mode::set_autocast_dtype(type, at::kBFloat16);
  mode::increment_nesting();
  return ModeGuard([=] {
    // Autocast's cached copies of the weights are stale after the optimizer's next step.
    if (mode::decrement_nesting() == 0) mode::clear_cache();
    mode::set_autocast_enabled(type, was_enabled);
    mode::set_autocast_dtype(type, dtype_before);
  });
}

}  // namespace corral
