#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "corral/run.h"

/// `corral steer` reaches the driver through files in the study's folder, as `corral stop` does. It
/// leaves a request there, and the driver replaces that by its reply.

namespace corral::detail {

/// The driver's end. It has one request in hand at a time.
class SteerRequests {
 public:
  explicit SteerRequests(const std::filesystem::path& study);
  SteerRequests(const SteerRequests&) = delete;
  SteerRequests& operator=(const SteerRequests&) = delete;
  ~SteerRequests();

  /// The next request, if there is one. Throws Error if that cannot be read. Either way,
  /// call `accept` or `refuse` before the next call.
  std::optional<SteerOptions> take();

  void accept(const std::vector<std::string>& changes);
  void refuse(const std::exception& error);

 private:
  void reply(const Value& value);

  std::filesystem::path folder_;
  std::filesystem::path in_hand_;
};

}  // namespace corral::detail
