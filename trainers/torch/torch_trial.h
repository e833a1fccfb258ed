#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "corral/trainers/torch/loader.h"
#include "corral/trainers/torch/tensors.h"
#include "corral/trainers/trainable.h"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class Optimizer;
}

namespace corral {

struct TrackOptions {
  /// Whether checkpoints hold parameters that need no gradient. If not, the trainable must set them
  /// itself, as by loading pretrained weights.
  bool save_frozen = true;
};

/// LibTorch for one rank of a trial. Make it before any tensor: it sets the device and the number
/// of threads, and seeds the generators. All ranks must track the same things in the same order,
/// and what is tracked must outlive the trial's reports.
class TorchTrial {
 public:
  explicit TorchTrial(Trial& trial);
  TorchTrial(const TorchTrial&) = delete;
  TorchTrial& operator=(const TorchTrial&) = delete;
  ~TorchTrial();

  Trial& trial() const;

  /// This rank's GPU, or the CPU if it has none or the node is simulated.
  c10::Device device() const;

  /// Moves the model to the device, checkpoints it, and makes it data-parallel: all ranks start
  /// from rank 0's weights, and every backward pass averages the gradients.
  void track(torch::nn::Module& model, const std::string& name = "model",
             const TrackOptions& options = {});

  template <class Holder>
    requires requires(Holder holder) { static_cast<torch::nn::Module*>(holder.get()); }
  void track(Holder& model, const std::string& name = "model", const TrackOptions& options = {}) {
    track(*model.get(), name, options);
  }

  /// Checkpoints its moments and counters, but not its hyperparameters. Track its models first.
  void track(torch::optim::Optimizer& optimizer, const std::string& name = "optimizer");

  /// This rank's training batches, `batch_size` at a time. Checkpoints hold its position.
  Loader loader(const Samples& data, std::int64_t batch_size, const std::string& name = "loader");

  /// This rank's share of the data, on the device and in order, for evaluation. The ranks' shares
  /// hold each sample once, and may differ in size; `Trial::mean` joins their scores.
  std::vector<Samples> shard(const Samples& data, std::int64_t batch_size) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The class form of a trial that uses LibTorch.
class TorchTrainable : public Trainable, protected TorchTrial {
 public:
  explicit TorchTrainable(Trial& trial) : TorchTrial(trial) {}
};

}  // namespace corral
