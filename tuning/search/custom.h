#pragma once

#include <memory>
#include <string>

#include "corral/algorithms.h"
#include "runtime/error.h"

namespace corral::detail {

/// Builds a user's searcher or policy. Throws InvalidKey, for `key`, if its factory fails.
template <class Interface>
std::unique_ptr<Interface> build(const std::string& key, const Custom<Interface>& custom,
                                 const Space& space, std::uint64_t seed) {
  std::unique_ptr<Interface> made;
  check_key(key,
            [&] { made = custom.make ? custom.make({space, seed, custom.options}) : nullptr; });
  if (!made) throw InvalidKey(key, "'" + custom.name + "' needs a factory that makes one");
  return made;
}

}  // namespace corral::detail
