#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <variant>

#include "corral/torch/data.h"
#include "corral/torch/images.h"

namespace corral {
namespace detail {

struct Sampler;
struct LoaderPosition;

}  // namespace detail

/// How a loader makes its batches.
struct LoaderOptions {
  /// Samples in each rank's batch.
  std::int64_t batch_size = 1;

  /// If set, the inputs are images, which the loader crops, flips and normalises.
  std::optional<Images> images{};

  /// Threads that make batches ahead in host memory, from 0 to 256. With none, the training loop
  /// makes them.
  int workers = 2;

  /// Whether Samples are kept on the device, and their batches made there. By default they are if
  /// they are on a GPU already, or take at most an eighth of its free memory.
  std::optional<bool> on_device{};
};

/// What a loader reads from: two tensors, or a Dataset.
using LoaderData = std::variant<Samples, std::shared_ptr<const Dataset>>;

/// One rank's batches, on its device. `TorchTrial::loader` and `TorchTrial::shard` make one. Only
/// one thread may use it at a time. Its destruction waits for the batches that workers have begun.
///
/// A batch depends only on the seed, the epoch and its place, and not on workers or devices. N
/// ranks of batch B/N see exactly what one rank of batch B sees.
class Loader {
  struct State;

 public:
  /// The rest of one epoch, for a range-based for. However the loop is left, the epoch is over.
  class Epoch {
   public:
    struct Iterator {
      Epoch* epoch;

      const Samples& operator*() const { return epoch->batch_; }
      void operator++() const { epoch->advance(); }
      bool operator==(std::default_sentinel_t) const { return !epoch->batch_.inputs.defined(); }
    };

    Epoch(const Epoch&) = delete;
    Epoch& operator=(const Epoch&) = delete;
    ~Epoch();

    Iterator begin();
    static std::default_sentinel_t end() { return {}; }

   private:
    friend class Loader;
    explicit Epoch(std::shared_ptr<State> state);
    void advance();

    std::shared_ptr<State> state_;
    std::int64_t number_;
    Samples batch_;
  };

  Loader(Loader&&) = default;
  Loader& operator=(Loader&&) = default;

  /// The batches from the loader's position to the end of the current epoch.
  Epoch epoch() { return Epoch(state_); }

  /// Blocks until the next batch is made, going on into the next epoch when one ends. Both this and
  /// a loop over `epoch` throw what a worker threw for that batch. Throws InvalidInput if this
  /// rank's share is empty.
  Samples next();

  /// The number of finished epochs, counting those before a restore.
  std::int64_t epochs_done() const;

  /// The number of batches that this rank gets in a whole epoch.
  std::int64_t steps_per_epoch() const;

 private:
  friend class TorchTrial;

  /// The caller sets only `rank`, `world_size` and `training` in `sampler`.
  Loader(const LoaderData& data, const LoaderOptions& options, detail::Sampler sampler,
         c10::Device device, std::shared_ptr<detail::LoaderPosition> position);

  std::shared_ptr<State> state_;
};

}  // namespace corral
