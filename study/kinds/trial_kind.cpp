#include "study/kinds/trial_kind.h"

#include "study/kinds/command_kind.h"
#include "study/kinds/native_kind.h"
#include "study/kinds/python_kind.h"

namespace corral::detail {

const TrialKind& kind_of(const Study& study) {
  static const PythonKind python;
  static const CommandKind command;
  static const NativeKind native;
  if (!study.python.empty()) return python;
  if (!study.command.empty()) return command;
  return native;
}

}  // namespace corral::detail
