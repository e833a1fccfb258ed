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

/// One rank's view of its trial. It belongs to the thread that the trainable was started on.
class Trial {
 public:
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;

  int id() const;
  const Config& config() const;
  int rank() const;
  int world_size() const;

  /// This rank's CUDA ordinal. Nothing if the trial has no GPU, or if the node is simulated.
  std::optional<int> device() const;

  /// Iterations done so far, counting those of the state that was restored.
  std::int64_t iteration() const;

  /// The same on every rank, and different for each trial of a study.
  std::uint64_t seed() const;

  /// The trial's own folder, which its ranks share and which outlasts attempts.
  const std::filesystem::path& folder() const;

  /// Saves `state` in every checkpoint from now on, and loads it now if the trial is being
  /// restored. It must outlive the trial's reports.
  template <class T>
  void track(const std::string& name, T& state, Scope scope = Scope::shared) {
    track([name, &state, scope](Checkpoint& checkpoint) { checkpoint.put(name, state, scope); },
          [name, &state](const Checkpoint& checkpoint) { checkpoint.restore(name, state); });
  }

  /// The general form. `load` is called now if the trial is being restored.
  void track(std::function<void(Checkpoint&)> save, std::function<void(const Checkpoint&)> load);

  /// A value that all trials of the node share, such as a data set. One rank of one trial calls
  /// `load`; the others wait, and map its tensors and SharedArrays without a copy. It is kept until
  /// the run ends, so `name` must tell apart all that `load` depends on.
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

  /// Ends an iteration. Every rank must call it, and rank 0's metrics count. To stop, pause or
  /// restore the trial it unwinds the trainable, by an exception that is not a std::exception.
  void report(const Metrics& metrics);

  /// As `report`, for a trial's last iteration: it saves the state and does not return. A function
  /// that just returns completes its trial too, but its state is then gone before it can be saved.
  void finish(const Metrics& metrics);

 private:
  friend class detail::Attempt;
  explicit Trial(detail::Attempt& attempt) : attempt_(attempt) {}

  detail::Ref shared_buffer(const std::string& name,
                            const std::function<detail::Ref(detail::Endpoint&)>& pack);

  detail::Attempt& attempt_;
};

}  // namespace corral
