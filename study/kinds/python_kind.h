#pragma once

#include <string>

#include "study/kinds/trial_kind.h"

namespace corral::detail {

/// The name under which the Python worker registers the study's function or class.
inline constexpr const char* kPythonTrainable = "python";

/// A Python function or class, which `corral._worker` imports.
class PythonKind final : public TrialKind {
 public:
  void validate(const Study& study) const override;
  void check_code(const Study& study, const Cluster& cluster, bool simulated) const override;
  Hosts spawn(const Study& study, const Cluster& cluster, GroupOptions options) const override;
};

/// Whether `python` names a file that corral.run() has pickled a callable into.
bool is_pickled(const std::string& python);

/// The one that CORRAL_PYTHON names, which the `corral` command and the module set to their own, or
/// else python3. Throws InvalidKey if there is none.
std::filesystem::path python_interpreter();

}  // namespace corral::detail
