#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "corral/error.h"
#include "corral/policy.h"
#include "corral/searcher.h"
#include "corral/space.h"

/// The types by which a study names and builds a user's own searchers and policies.

namespace corral {

/// What a searcher or a policy is built from. The references are valid only while its factory or
/// constructor runs, so copy what you keep.
struct AlgorithmContext {
  const Space& space;
  std::uint64_t seed = 0;  ///< The study's seed.
  const Config& options;   ///< From the study file, as in `search: {name: {...}}`.
};

/// Makes a new Searcher or Policy, and must not return null. It may be called more than once for a
/// study. Throw InvalidInput to refuse the options.
template <class Interface>
using AlgorithmFactory = std::function<std::unique_ptr<Interface>(const AlgorithmContext&)>;

/// A study's choice of a user's searcher or policy. The study stores `name` and `options`, and
/// `resume` looks the factory up by that name.
template <class Interface>
struct Custom {
  std::string name;
  AlgorithmFactory<Interface> make;
  Config options{};
};

/// The user's searchers and policies that a study file may name. `Registry::algorithms` returns
/// those that a program has registered.
struct Algorithms {
  std::map<std::string, AlgorithmFactory<Searcher>> searchers{};
  std::map<std::string, AlgorithmFactory<Policy>> policies{};

  /// For corral's own use. Returns what a name such as "algorithms.py:Mine" stands for, in a study
  /// whose trials run in `directory`. It is set only where the driver has a Python interpreter.
  std::function<Algorithms(const std::string& name, const std::filesystem::path& directory)>
      find_in_python{};
};

}  // namespace corral
