#pragma once

#include <functional>
#include <map>
#include <string>
#include <type_traits>

#include "corral/trial.h"

namespace corral {

/// The class form of a trial. corral builds the subclass on every rank, from a `Trial&` if it takes
/// one, and calls all methods on that thread. The Trial outlives the object. An exception from the
/// constructor or from any method fails the attempt.
class Trainable {
 public:
  Trainable() = default;
  Trainable(const Trainable&) = delete;
  Trainable& operator=(const Trainable&) = delete;
  virtual ~Trainable() = default;

  /// Applies hyperparameters: after construction, and after every restore. A restore that changes
  /// only keys that this reads is done in place; any other builds the object again.
  virtual void configure(const Config& /*config*/) {}

  /// Trains for one iteration, on every rank, and returns the metrics to report. Only rank 0's
  /// count.
  virtual Metrics step() = 0;

  /// Whether the trial is complete. It is called after each step. By default, only the study's
  /// rules end a trial.
  virtual bool done() const { return false; }

  /// `save` writes, and `load` reads back, the state that was not given to `Trial::track`. Both are
  /// called on every rank, between steps. `load` comes before `configure`.
  virtual void save(Checkpoint& /*checkpoint*/) {}
  virtual void load(const Checkpoint& /*checkpoint*/) {}
};

namespace detail {

/// The function form, which the class form is turned into.
using TrainFunction = std::function<void(Trial&)>;

/// What a worker program offers.
struct Trainables {
  std::map<std::string, TrainFunction> by_name;
  std::string load_error;  ///< If not empty, why the trainables could not be loaded.
};

/// Steps and reports until the trial is unwound.
[[noreturn]] void step_until_stopped(Trainable& trainable, Trial& trial, bool configurable);

template <class T>
void run_trainable_class(Trial& trial) {
  static_assert(std::is_base_of_v<Trainable, T>,
                "a trainable class derives from corral::Trainable");
  // An override of `configure` that is private cannot be named here, and so also counts as one.
  constexpr bool configurable = !requires {
    requires std::is_same_v<decltype(&T::configure), decltype(&Trainable::configure)>;
  };
  if constexpr (std::is_constructible_v<T, Trial&>) {
    T trainable(trial);
    step_until_stopped(trainable, trial, configurable);
  } else {
    T trainable;
    step_until_stopped(trainable, trial, configurable);
  }
}

}  // namespace detail
}  // namespace corral
