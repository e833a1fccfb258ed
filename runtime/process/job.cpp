#include "corral/runtime/process/job.h"

#include <unistd.h>

#include <cerrno>

#include "corral/runtime/environment.h"
#include "corral/runtime/text.h"

namespace corral::detail {
namespace {

void obey_only_own_session(int number, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  if (info->si_pid != 0 && ::getsid(info->si_pid) == ::getsid(0)) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
  errno = saved;
}

}  // namespace

std::optional<SlurmJob> current_job() {
  std::string id = get_env("SLURM_JOB_ID").value_or("");
  if (!parse_number<std::uint64_t>(id)) return std::nullopt;
  return SlurmJob{std::move(id),
                  parse_number<int>(get_env("SLURM_RESTART_COUNT").value_or("")).value_or(0)};
}

void outlive_warnings() {
  if (!current_job()) return;
  for (const int number : kWarningSignals) std::signal(number, SIG_IGN);
  struct sigaction action{};
  action.sa_sigaction = obey_only_own_session;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : kEndingSignals) ::sigaction(number, &action, nullptr);
}

}  // namespace corral::detail
