#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "scheduler/placement/placement.h"
#include "tuning/plan/trial_record.h"

/// Turns what is known about a rank's end into a failure that a user can act on.

namespace corral::detail {

/// Comes before each line of a log that an error quotes.
inline constexpr std::string_view kLogQuote = "\n  | ";

/// The logs of one attempt. Earlier attempts wrote to the same files.
class AttemptLogs {
 public:
  /// Make it before the ranks start.
  AttemptLogs(std::filesystem::path folder, int ranks);

  /// The rank's last lines, up to its trainable's exception. At most 20 lines and 4 KiB.
  std::string tail(int rank) const;

 private:
  std::filesystem::path folder_;
  std::vector<std::uintmax_t> starts_;
};

/// What one rank died of.
struct Symptom {
  int rank = 0;
  std::string message;
  std::string tail;
  Failure::Kind kind = Failure::Kind::ordinary;  ///< As far as the rank itself knew it.
  int signal = 0;                                ///< That killed it or its command, if one did.

  /// Whether it only says that another rank went away.
  bool is_echo() const;

  /// The message, and under it the tail.
  std::string text() const;
};

/// A kind that the rank has given stands. Otherwise its last words are read, for hints only.
Failure diagnose(const Symptom& symptom, const Placement& placement);

}  // namespace corral::detail
