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

struct LoaderOptions {
  /// For each rank.
  std::int64_t batch_size = 1;

  /// If set, inputs are images, which it crops, flips and normalises.
  std::optional<Images> images{};

  /// Threads that make batches ahead in host memory. With none, the training loop makes them.
  int workers = 2;

  /// Whether Samples are kept on the device, and their batches made there. By default they are if
  /// they take at most an eighth of a GPU's free memory.
  std::optional<bool> on_device{};
};

using LoaderData = std::variant<Samples, std::shared_ptr<const Dataset>>;

/// One rank's batches, on its device. `TorchTrial::loader` and `TorchTrial::shard` make one.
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

  Epoch epoch() { return Epoch(state_); }

  /// The next batch, going on into the next epoch when one ends. Both this and a loop over `epoch`
  /// throw what a worker threw for that batch.
  Samples next();

  std::int64_t epochs_done() const;
  std::int64_t steps_per_epoch() const;

 private:
  friend class TorchTrial;

  /// `sampler` needs only its ranks and `training`.
  Loader(const LoaderData& data, const LoaderOptions& options, detail::Sampler sampler,
         c10::Device device, std::shared_ptr<detail::LoaderPosition> position);

  std::shared_ptr<State> state_;
};

}  // namespace corral
