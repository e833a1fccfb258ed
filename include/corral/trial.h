#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>

#include "corral/checkpoint.h"
#include "corral/config.h"

namespace corral {

namespace detail {
class Attempt;
}

/// One rank's view of its trial. corral owns it, and it is valid until the trainable ends. Only the
/// thread that the trainable was started on may use it.
///
/// `report`, `finish`, `mean` and `stop_requested` block until every rank has called them. They
/// throw Error if the ranks make different calls.
class Trial {
 public:
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  /// The trial's number in its study, from 0.
  int id() const;

  /// The trial's parameters. A restore may change them, as when PBT makes the trial a clone.
  const Config& config() const;

  /// This process's number among the trial's ranks, from 0 to `world_size() - 1`.
  int rank() const;

  /// The number of the trial's ranks.
  int world_size() const;

  /// This rank's CUDA ordinal. Nothing if the trial has no GPU, or if the node is simulated.
  std::optional<int> device() const;

  /// Iterations done so far, counting those of the state that was restored.
  std::int64_t iteration() const;

  /// A seed that is the same on every rank, and different for each trial of a study.
  std::uint64_t seed() const;

  /// The trial's own folder. Its ranks share it, and it is kept from one attempt to the next.
  /// If the study's folder is moved while it runs, later calls give the new place.
  const std::filesystem::path& folder() const;

  /// Saves `state` in every checkpoint from now on, and loads it now if the trial is being
  /// restored. `state` must outlive the trial's reports. `Checkpoint::put` says which names and
  /// types are allowed.
  template <class T>
  void track(const std::string& name, T& state, Scope scope = Scope::shared) {
    track([name, &state, scope](Checkpoint& checkpoint) { checkpoint.put(name, state, scope); },
          [name, &state](const Checkpoint& checkpoint) { checkpoint.restore(name, state); });
  }

  /// Calls `save` for every checkpoint from now on, and `load` for every restore. If the trial is
  /// being restored, `load` is called now.
  void track(std::function<void(Checkpoint&)> save, std::function<void(const Checkpoint&)> load);

  /// Returns a value that all trials on the node share, such as a data set. One rank of one trial
  /// calls `load`; the others block until it is done, and map the value's tensors and SharedArrays
  /// without a copy. If `load` throws, that rank gets the exception and another rank loads the
  /// value. It is kept until the run ends, so `name` must include all that `load` depends on.
  template <class Load, class T = std::invoke_result_t<Load>>
  T shared(const std::string& name, const Load& load) {
    const detail::Ref buffer = shared_buffer(name, [&](detail::Endpoint& endpoint) {
      const T value = load();
      return detail::pack_shared(endpoint, [&](Writer& writer) { writer.write(value); });
    });
    return detail::unpack_shared(buffer).root().template read<T>();
  }

  /// Whether the trial will be stopped at its next report, as after Ctrl-C, so that a long
  /// iteration can be cut short. Every rank must call it, and all get the same answer.
  bool stop_requested();

  /// The sum of `total` over the ranks, divided by the sum of `count`. Every rank must call it.
  double mean(double total, double count = 1);

  /// Ends an iteration, and blocks until the driver has stored it and answered. Only a trial that
  /// reports very often goes on sooner, where the answer can only be to go on. Every rank must call
  /// it, and only rank 0's metrics count. To stop, pause or restore the trial, it throws an
  /// exception that is not a std::exception, which a `catch (...)` must rethrow.
  void report(const Metrics& metrics);

  /// Like `report`, for a trial's last iteration: it takes a checkpoint and does not return. A
  /// function that just returns completes its trial too, but its state is then gone before it can
  /// be saved.
  void finish(const Metrics& metrics);

 private:
  friend class detail::Attempt;
  explicit Trial(detail::Attempt& attempt) : attempt_(attempt) {}

  detail::Ref shared_buffer(const std::string& name,
                            const std::function<detail::Ref(detail::Endpoint&)>& pack);

  detail::Attempt& attempt_;
};

}  // namespace corral
