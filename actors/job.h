#pragma once

#include <array>
#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/process/child.h"

/// The batch job that this process is in. This header is all that the rest of corral knows of the
/// batch system; one subfolder implements it.
///
/// The batch system warns of a job's end by signalling each of the job's processes. Trials can
/// write a last checkpoint only if their processes survive that signal.

namespace corral::detail {

struct BatchJob {
  std::string id;
  int restarts = 0;  ///< How many times the job has been requeued.

  bool operator==(const BatchJob&) const = default;
};

/// Returns nothing outside a batch job.
std::optional<BatchJob> current_job();

struct JobEvents {
  std::map<std::string, std::string> lost_nodes;  ///< How each was lost, by the node's name.
  bool is_ending = false;  ///< Whether any node has been warned of the job's end.
};

/// Within a job, these signals only ever mean that the job is about to end.
inline constexpr std::array kWarningSignals{SIGUSR1, SIGUSR2};

/// These signals warn of the job's end too, but a trial may also send them to its own children.
inline constexpr std::array kEndingSignals{SIGTERM, SIGINT};

/// Within a job, makes this process and its forks ignore the warning signals, and those ending
/// signals that come from outside their session. Ending signals from inside the session still reach
/// the handlers that are in place now, so call this again after replacing one of those handlers.
/// Does nothing outside a job.
void outlive_warnings();

/// Whether `outlive_warnings` has made this process ignore a SIGTERM. If so, the batch system has
/// sent that signal to this process's children too.
bool has_outlived_sigterm();

/// The signals that a child must go on ignoring if this process does. Empty outside a job.
std::vector<int> job_signals_to_inherit();

/// The variables from which Lightning and other libraries would conclude that the batch system has
/// started a rank as one of the job's tasks. Ranks must not see them. Empty outside a job.
std::vector<std::string> job_task_variables();

/// The nodes of a batch job, and how to start an agent on each.
struct Allocation {
  struct Node {
    std::string name;
    Command command;  ///< Runs this program there, and relays its stdin and stdout.
  };

  std::vector<Node> nodes;
  SpawnSetup setup;  ///< For each node's command.

  /// Says why a node is lost, given how its command exited.
  std::function<std::string(const ExitStatus&)> describe_exit;

  /// Says that the agents on the named nodes have not started in the given time.
  std::function<std::string(const std::string& nodes, Seconds waited)> describe_timeout;
};

/// Has no nodes outside a job, or if the user has started corral as one of the job's tasks, which
/// keeps it to that task's node. Throws InvalidInput if the batch system cannot be asked.
Allocation current_allocation();

/// The main function of an agent, which runs on each node of an allocation on the head's behalf.
/// It starts that node's ranks, holds the buffers that they make, and relays their messages to and
/// from the head. When the head is gone or silent, it kills all that it has started, and exits.
[[noreturn]] void run_agent();

/// Tells the user that the job is about to end, and who ends it.
extern const char* const kJobWarning;

/// Advice on how to get GPUs from the batch system. The first is a clause, for a process that sees
/// no GPU. The second is a sentence, for a node of an allocation that has none.
extern const char* const kAskForGpus;
extern const char* const kAskForGpusPerNode;

/// Returns a warning if the job has several nodes, and corral was started so that it uses only one.
std::optional<std::string> job_usage_warning(bool uses_all_nodes);

/// Throws InvalidInput if the batch system has started several copies of this program as tasks.
void refuse_one_copy_for_each_task();

}  // namespace corral::detail
