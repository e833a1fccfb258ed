#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "corral/torch/loader.h"
#include "corral/torch/tensors.h"
#include "corral/trainable.h"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class Optimizer;
}

namespace corral {

/// How `TorchTrial::track` treats a model.
struct TrackOptions {
  /// Whether checkpoints hold parameters that need no gradient. If not, the trainable must set them
  /// itself, as by loading pretrained weights.
  bool save_frozen = true;

  /// Lays the weights of 2-D convolutions out channels-last, which their outputs then are too.
  bool channels_last = false;

  /// In place of averaging gradients, the ranks update one copy of the model, without locks. They
  /// must be on one GPU or on none.
  bool hogwild = false;
};

/// Keeps a mode, such as `TorchTrial::autocast`, on until the guard is destroyed. It must not
/// outlive the TorchTrial.
class [[nodiscard]] ModeGuard {
 public:
  ModeGuard(const ModeGuard&) = delete;
  ModeGuard& operator=(const ModeGuard&) = delete;
  ~ModeGuard() { leave_(); }

 private:
  friend class TorchTrial;
  explicit ModeGuard(std::function<void()> leave) : leave_(std::move(leave)) {}

  std::function<void()> leave_;
};

/// LibTorch for one rank of a trial. Make it before any tensor: it sets the device and the number
/// of threads, and seeds the generators. All ranks must track the same things in the same order.
/// What is tracked, and this object, must outlive the trial's reports. Only the trainable's thread
/// may use it.
class TorchTrial {
 public:
  /// Throws Error if the trial has GPUs and the program was built with a CPU-only LibTorch.
  explicit TorchTrial(Trial& trial);
  TorchTrial(const TorchTrial&) = delete;
  TorchTrial& operator=(const TorchTrial&) = delete;
  ~TorchTrial();

  /// The trial that this was made for.
  Trial& trial() const;

  /// This rank's GPU, or the CPU if it has none or the node is simulated.
  c10::Device device() const;

  /// Moves the model to the device, saves it in every checkpoint, and makes it data-parallel: all
  /// ranks start from rank 0's weights, and every backward pass averages the gradients. It blocks
  /// until all ranks have called it. Throws InvalidInput if data-parallel ranks would share a GPU,
  /// and Error if a restored checkpoint does not fit the model.
  void track(torch::nn::Module& model, const std::string& name = "model",
             const TrackOptions& options = {});

  /// The same for a module holder, such as torch::nn::Sequential.
  template <class Holder>
    requires requires(Holder holder) { static_cast<torch::nn::Module*>(holder.get()); }
  void track(Holder& model, const std::string& name = "model", const TrackOptions& options = {}) {
    track(*model.get(), name, options);
  }

  /// Saves the optimizer's moments and counters in every checkpoint, but not its hyperparameters.
  /// Throws InvalidInput unless it is SGD, Adam, AdamW or RMSprop, and its models are tracked
  /// already.
  void track(torch::optim::Optimizer& optimizer, const std::string& name = "optimizer");

  /// Makes a loader of shuffled batches for training. Every rank gets equally many, so samples too
  /// few for a last step are left out of that epoch. Checkpoints hold its position under `name`.
  /// Throws InvalidInput for bad options, or if the data cannot fill one step.
  Loader loader(const LoaderData& data, const LoaderOptions& options,
                const std::string& name = "loader");

  /// Makes a loader of this rank's share for evaluation: in order, and normalised but not cropped
  /// or flipped. The shares hold each sample once, and may differ in size; `Trial::mean` joins
  /// their scores.
  Loader shard(const LoaderData& data, const LoaderOptions& options) const;

  /// Backward passes in the guard's scope only add to this rank's gradients. The first pass after
  /// the scope averages the sums.
  ModeGuard no_sync();

  /// In the guard's scope, operators that can run in bfloat16 do. Put the forward pass and the loss
  /// in that scope. It does nothing on a GPU that lacks bfloat16, such as a V100 or a T4.
  ModeGuard autocast(bool enabled = true) const;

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
