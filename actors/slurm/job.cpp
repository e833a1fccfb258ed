#include "actors/job.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

std::array<struct sigaction, NSIG> filtered_actions;
std::atomic<bool> outlived_sigterm = false;

/// Does what the signal would have done had `obey_only_own_session` not been installed.
void act_as_before(int number, siginfo_t* info, void* context) {
  // A library's handler may call the handler that it replaced, which leads back here.
  static std::atomic<int> depth = 0;
  const struct sigaction& action = filtered_actions.at(number);
  if (++depth > 8 || action.sa_handler == SIG_DFL) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  } else if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(number, info, context);
  } else {
    action.sa_handler(number);
  }
  --depth;
}

void obey_only_own_session(int number, siginfo_t* info, void* context) {
  const int saved = errno;
  if (info->si_pid != 0 && ::getsid(info->si_pid) == ::getsid(0)) {
    act_as_before(number, info, context);
  } else if (number == SIGTERM) {
    outlived_sigterm = true;
  }
  errno = saved;
}

struct sigaction action_for(int number) {
  struct sigaction action{};
  ::sigaction(number, nullptr, &action);
  return action;
}

}  // namespace

std::optional<BatchJob> current_job() {
  std::string id = get_env("SLURM_JOB_ID").value_or("");
  if (!parse_number<std::uint64_t>(id)) return std::nullopt;
  return BatchJob{std::move(id),
                  parse_number<int>(get_env("SLURM_RESTART_COUNT").value_or("")).value_or(0)};
}

void outlive_warnings() {
  if (!current_job()) return;
  for (const int number : kWarningSignals) {
    if (action_for(number).sa_handler == SIG_DFL) std::signal(number, SIG_IGN);
  }
  for (const int number : kEndingSignals) {
    struct sigaction action = action_for(number);
    if (action.sa_handler == SIG_IGN || action.sa_sigaction == obey_only_own_session) continue;
    filtered_actions.at(number) = action;
    action.sa_flags |= action.sa_handler == SIG_DFL ? SA_SIGINFO | SA_RESTART : SA_SIGINFO;
    action.sa_sigaction = obey_only_own_session;
    ::sigaction(number, &action, nullptr);
  }
}

bool has_outlived_sigterm() { return outlived_sigterm; }

std::vector<int> job_signals_to_inherit() {
  if (!current_job()) return {};
  return {kWarningSignals.begin(), kWarningSignals.end()};
}

std::vector<std::string> job_task_variables() {
  if (!current_job()) return {};
  return {"SLURM_NTASKS", "SLURM_NPROCS", "SLURM_PROCID", "SLURM_LOCALID"};
}

const char* const kJobWarning = "Slurm is about to end the job";
const char* const kAskForGpus = "under Slurm ask for GPUs with --gres=gpu:N";
const char* const kAskForGpusPerNode = "Ask Slurm for GPUs, as with --gpus-per-node=8.";

std::optional<std::string> job_usage_warning(bool uses_all_nodes) {
  const int allocated = parse_number<int>(get_env("SLURM_JOB_NUM_NODES").value_or("")).value_or(1);
  if (!current_job() || allocated <= 1 || uses_all_nodes) return std::nullopt;
  return fmt::format(
      "srun has started corral, which keeps it to this node; start it without srun to use all {}",
      allocated);
}

void refuse_one_copy_for_each_task() {
  const std::string tasks = get_env("SLURM_STEP_NUM_TASKS").value_or("1");
  if (!current_job() || tasks == "1") return;
  throw InvalidInput(fmt::format(
      "srun has started {} copies of corral, and each would run the whole study; start it without "
      "srun, and it uses all nodes. For a study in each task, give each its own --out",
      tasks));
}

}  // namespace corral::detail
