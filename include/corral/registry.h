#pragma once

#include <string>
#include <utility>

#include "corral/algorithms.h"
#include "corral/detail/actor_type.h"
#include "corral/trainable.h"

namespace corral {

/// The actors, trainables, searchers and policies that a program offers. Fill it before `init` or
/// `main`, in the same way on every start: worker processes run the program again and look things
/// up by name. Each method that registers throws InvalidInput if the name is taken.
class Registry {
 public:
  /// Registers an actor class, under the name that its `interface()` gives.
  template <class T>
  Registry& actor() {
    return add(std::string(detail::TableOf<T>::kName), detail::make_actor_type<T>());
  }

  /// Registers a trainable in the class form: T derives from Trainable.
  template <class T>
  Registry& trainable(const std::string& name) {
    return trainable(name, detail::run_trainable_class<T>);
  }

  /// Registers a trainable in the function form: a loop that starts at `trial.iteration()` and
  /// calls `trial.report`. A restore calls the function again, with the new config.
  Registry& trainable(const std::string& name, std::function<void(Trial&)> train);

  /// Registers a searcher, which a study file can then name in `search`. T derives from Searcher,
  /// and is built from a `const AlgorithmContext&` if it takes one.
  template <class T>
  Registry& searcher(const std::string& name) {
    require_new_algorithm(name, algorithms_.searchers.contains(name));
    algorithms_.searchers[name] = make<T>;
    return *this;
  }

  /// Registers a policy, which a study file can then name in `policy`. T derives from Policy, and
  /// is built from a `const AlgorithmContext&` if it takes one.
  template <class T>
  Registry& policy(const std::string& name) {
    require_new_algorithm(name, algorithms_.policies.contains(name));
    algorithms_.policies[name] = make<T>;
    return *this;
  }

  /// The registered searchers and policies, to pass to `read_study` and `resume`.
  const Algorithms& algorithms() const { return algorithms_; }

 private:
  friend void init(const Registry& registry);

  template <class T>
  static std::unique_ptr<T> make(const AlgorithmContext& context) {
    if constexpr (std::is_constructible_v<T, const AlgorithmContext&>) {
      return std::make_unique<T>(context);
    } else {
      return std::make_unique<T>();
    }
  }

  static void require_new_algorithm(const std::string& name, bool taken);
  Registry& add(const std::string& name, detail::ActorType type);

  detail::ActorTypes actors_;
  detail::Trainables trainables_;
  Algorithms algorithms_;
};

/// Call this first in main(), before any thread is started or CUDA is used. corral starts the
/// program again for its worker processes, and in those this never returns. The registry need not
/// outlive the call.
void init(const Registry& registry = {});

/// Calls `init`, then runs corral's whole command line. Returns the exit status.
int main(int argc, const char* const* argv, const Registry& registry = {});

}  // namespace corral
