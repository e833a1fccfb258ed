#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "corral/error.h"
#include "corral/policy.h"
#include "corral/searcher.h"
#include "corral/space.h"

/// How a user's own searchers and policies are made and named.

namespace corral {

/// What one is built from. Copy what you keep.
struct AlgorithmContext {
  const Space& space;
  std::uint64_t seed = 0;
  const Config& options;  ///< From the study file: `search: {name: {...}}`.
};

template <class Interface>
using AlgorithmFactory = std::function<std::unique_ptr<Interface>(const AlgorithmContext&)>;

/// A study's choice of one. The name is what the study stores, and what `resume` looks up.
template <class Interface>
struct Custom {
  std::string name;
  AlgorithmFactory<Interface> make;
  Config options{};
};

/// Those that a study file may name. `Registry::algorithms` gives a program's.
struct Algorithms {
  std::map<std::string, AlgorithmFactory<Searcher>> searchers{};
  std::map<std::string, AlgorithmFactory<Policy>> policies{};
};

}  // namespace corral
