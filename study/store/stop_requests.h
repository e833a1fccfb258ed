#pragma once

#include <filesystem>
#include <optional>
#include <vector>

/// `corral stop` reaches the driver through empty files in the study's folder. So whoever may write
/// to the study may stop it, from any machine that has the folder.

namespace corral::detail {

/// A trial, or nothing for the whole study.
using StopTarget = std::optional<int>;

/// Throws InvalidInput if the folder cannot be written.
void request_stop(const std::filesystem::path& study, StopTarget target);

/// The driver's end.
class StopRequests {
 public:
  explicit StopRequests(const std::filesystem::path& study);
  StopRequests(const StopRequests&) = delete;
  StopRequests& operator=(const StopRequests&) = delete;
  ~StopRequests();

  /// Returns the pending requests, and removes their files.
  std::vector<StopTarget> take() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace corral::detail
