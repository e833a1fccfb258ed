#pragma once

#include <functional>
#include <map>
#include <string>
#include <type_traits>

#include "corral/trial.h"

namespace corral {

/// The class form of a trial. A subclass is built on every rank, from a `Trial&` if it takes one.
class Trainable {
 public:
  Trainable() = default;
  Trainable(const Trainable&) = delete;
  Trainable& operator=(const Trainable&) = delete;
  virtual ~Trainable() = default;

  /// Applies hyperparameters: after construction, and after every restore. A restore that changes
  /// only keys that this reads is done in place; any other builds the object again.
  virtual void configure(const Config& /*config*/) {}

  /// One iteration, on every rank.
  virtual Metrics step() = 0;

  /// Asked after each step. By default a trial ends by the study's rules alone.
  virtual bool done() const { return false; }

  /// For state that was not given to `Trial::track`.
  virtual void save(Checkpoint& /*checkpoint*/) {}
  virtual void load(const Checkpoint& /*checkpoint*/) {}
};

namespace detail {

/// The function form, which the class form is turned into.
using TrainFunction = std::function<void(Trial&)>;

/// What a worker program offers.
struct Trainables {
  std::map<std::string, TrainFunction> by_name;
  std::string load_error;  ///< If not empty, why it offers nothing.
};

/// Steps and reports until the trial is unwound.
[[noreturn]] void step_until_stopped(Trainable& trainable, Trial& trial, bool configurable);

template <class T>
void run_trainable_class(Trial& trial) {
  static_assert(std::is_base_of_v<Trainable, T>,
                "a trainable class derives from corral::Trainable");
  // An override that is private cannot be named, and so also counts.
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
