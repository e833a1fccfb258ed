#pragma once

#include <string>

#include "app/check/check.h"

namespace corral::detail {

/// What was tried, the warnings, the problems, and last the verdict.
std::string format_check(const CheckResult& result);

/// The same, as `corral check --json` prints it.
Value check_json(const CheckResult& result);

}  // namespace corral::detail
