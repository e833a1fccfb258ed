#pragma once

#include <string>
#include <vector>

#include "corral/study.h"
#include "study/spec/setting.h"

/// Reads and writes a searcher or a policy as a study file gives it: a name, or {name: options}.
/// The name is a built-in one, or one of those that the program has `registered`, or a Python class
/// in a file below `directory`.

namespace corral::detail {

/// The study has Python code that must run in the driver, and this driver has no interpreter.
class NeedsPython : public InvalidInput {
 public:
  using InvalidInput::InvalidInput;
};

/// Ends the name of a searcher or a policy that was passed to Python's `run` as an object.
inline constexpr std::string_view kPythonObjectSuffix = "(...)";

std::string name_in(const Setting& algorithm);

SearchChoice read_search(const Setting& setting, const Algorithms& registered,
                         const std::filesystem::path& directory = {});
Value settings_of(const SearchChoice& search);

PolicyChoice read_policy(const Setting& setting, const Algorithms& registered,
                         const std::filesystem::path& directory = {});
Value settings_of(const PolicyChoice& policy);

Value settings_of(const std::vector<Stretch>& schedule);

/// Whether a searcher or a policy of this name comes with corral.
bool is_built_in(const std::string& name);

/// The user's own searcher and policy in the study, as they would be registered.
Algorithms algorithms_of(const Study& study);

}  // namespace corral::detail
