#pragma once

#include <filesystem>

namespace corral::detail {

std::filesystem::path log_of_rank(const std::filesystem::path& folder, int rank);

/// Appends this process's stdout and stderr to `log` from now on. Throws MachineFault. It makes no
/// folder, since one that is missing has been moved or deleted.
void send_output_to(const std::filesystem::path& log);

}  // namespace corral::detail
