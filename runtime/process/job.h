#pragma once

#include <array>
#include <csignal>
#include <optional>
#include <string>

#include "runtime/environment.h"

/// The Slurm job that this process is in. Slurm warns of a job's end by signalling each of its
/// processes, and trials can save only if theirs live through that.

namespace corral::detail {

struct BatchJob {
  std::string id;
  int restarts = 0;  ///< Times that it has been requeued.

  bool operator==(const BatchJob&) const = default;
};

std::optional<BatchJob> current_job();

/// Within a job, these two only ever mean a warning.
inline constexpr std::array kWarningSignals{SIGUSR1, SIGUSR2};

/// These may also be a trial's word to its own children.
inline constexpr std::array kEndingSignals{SIGTERM, SIGINT};

/// Within a job, has this process and its forks ignore the warning signals, and those ending
/// signals that come from outside their session. Elsewhere it does nothing. Others still reach the
/// handlers that are in place, so call it again when one of those has been replaced.
void outlive_warnings();

/// Whether a SIGTERM has been ignored. Slurm has then sent it to this process's children too.
bool has_outlived_sigterm();

/// Within a job, removes the variables by which Lightning and others would take a process for one
/// of Slurm's tasks.
void hide_slurm_task(Environment& variables);

}  // namespace corral::detail
