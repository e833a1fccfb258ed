#pragma once

#include <string>

#include "study/store/history.h"

namespace corral::detail {

/// One HTML page that needs no other file. The study reaches it only as JSON, which its scripts
/// show as text.
std::string format_report(History& history);

}  // namespace corral::detail
