#pragma once

#include <string_view>

/// Files that the build puts into the program.

namespace corral::detail {

extern const std::string_view kStarterStudy;

/// With its style and scripts, and kDataMark where the study goes.
extern const std::string_view kReportPage;
inline constexpr std::string_view kDataMark = "{{study}}";

}  // namespace corral::detail
