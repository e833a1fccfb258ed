#pragma once

#include <string>
#include <utility>

#include "corral/actors/actor_type.h"
#include "corral/trainers/trainable.h"

namespace corral {

/// The actors and trainables that a program offers.
class Registry {
 public:
  template <class T>
  Registry& actor() {
    return add(std::string(detail::TableOf<T>::kName), detail::make_actor_type<T>());
  }

  /// The class form: T derives from Trainable.
  template <class T>
  Registry& trainable(const std::string& name) {
    return trainable(name, detail::run_trainable_class<T>);
  }

  /// The function form: a loop that starts at `trial.iteration()` and calls `trial.report`. A
  /// restore enters it again, with the new config.
  Registry& trainable(const std::string& name, std::function<void(Trial&)> train);

 private:
  friend void init(const Registry& registry);

  Registry& add(const std::string& name, detail::ActorType type);

  detail::ActorTypes actors_;
  detail::Trainables trainables_;
};

/// Call it first in main(), before any thread is started or CUDA is used. corral starts the program
/// again for its worker processes, and in those this never returns.
void init(const Registry& registry = {});

/// Calls `init`, then runs corral's whole command line. Returns the exit status.
int main(int argc, const char* const* argv, const Registry& registry = {});

}  // namespace corral
