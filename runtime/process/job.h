#pragma once

#include <array>
#include <csignal>
#include <optional>
#include <string>

/// The Slurm job that this process is in. Slurm warns of a job's end by signalling each of its
/// processes, and trials can save only if theirs live through that.

namespace corral::detail {

struct SlurmJob {
  std::string id;
  int restarts = 0;  ///< Times that it has been requeued.

  bool operator==(const SlurmJob&) const = default;
};

std::optional<SlurmJob> current_job();

/// Within a job, these two only ever mean a warning.
inline constexpr std::array kWarningSignals{SIGUSR1, SIGUSR2};

/// These may also be a trial's word to its own children.
inline constexpr std::array kEndingSignals{SIGTERM, SIGINT};

/// Within a job, has this process and its forks ignore the warning signals, and those ending
/// signals that come from outside their session. Elsewhere it does nothing.
void outlive_warnings();

}  // namespace corral::detail
