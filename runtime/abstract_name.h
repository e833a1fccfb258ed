#pragma once

#include <optional>
#include <string_view>

#include "runtime/fd.h"

/// Claims on names in Linux's abstract socket namespace. A claim ends with the last copy of its
/// descriptor, and has no file that could be left behind or deleted. A name may take 107 bytes.

namespace corral::detail {

/// Nothing if the name is claimed already.
std::optional<Fd> claim_abstract_name(std::string_view name);

/// It never takes the name, not even for an instant.
bool is_abstract_name_claimed(std::string_view name);

}  // namespace corral::detail
