#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "corral/runtime/error.h"
#include "corral/scheduler/policy/policy.h"
#include "corral/scheduler/search/searcher.h"
#include "corral/scheduler/search/space.h"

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

namespace detail {

/// Throws InvalidKey, for `key`, if the factory fails.
template <class Interface>
std::unique_ptr<Interface> build(const std::string& key, const Custom<Interface>& custom,
                                 const Space& space, std::uint64_t seed) {
  std::unique_ptr<Interface> made;
  check_key(key,
            [&] { made = custom.make ? custom.make({space, seed, custom.options}) : nullptr; });
  if (!made) throw InvalidKey(key, "'" + custom.name + "' needs a factory that makes one");
  return made;
}

}  // namespace detail

}  // namespace corral
