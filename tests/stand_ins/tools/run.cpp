// The program behind scripts/stand-in: runs a command on a stand-in node, and judges what it saw.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <map>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "model/machine.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/process/child.h"
#include "runtime/text.h"
#include "tools/node.h"

namespace {

using namespace corral::detail;
using corral::InvalidInput;

struct Options {
  int gpus = 8;
  std::string memory = "80GiB";
  bool exclusive = false;
  std::vector<std::string> losses;
};

/// When each GPU that is to be lost falls off the bus.
std::map<int, std::int64_t> times_of_loss_ms(const Options& options) {
  std::map<int, std::int64_t> times;
  for (const std::string& loss : options.losses) {
    const std::vector<std::string_view> parts = split(loss, ':');
    const int gpu = parse_number<int>(parts.front()).value_or(-1);
    const double seconds = parse_number<double>(parts.back()).value_or(-1);
    if (parts.size() != 2 || gpu < 0 || gpu >= options.gpus || !(seconds >= 0)) {
      throw InvalidInput(fmt::format("--lose is '{}'; write GPU:SECONDS, with a GPU from 0 to {}",
                                     loss, options.gpus - 1));
    }
    times[gpu] = stand_in::monotonic_ms() + static_cast<std::int64_t>(1000 * seconds);
  }
  return times;
}

/// Equal GPUs on NVSwitch, in the form that model/machine.h gives.
std::string describe_machine(const Options& options) {
  const std::uint64_t mib = parse_bytes(options.memory).value_or(0) >> 20U;
  if (mib == 0)
    throw InvalidInput(fmt::format("--memory is '{}'; write a size, as in 16GiB", options.memory));
  std::map<int, std::int64_t> lost_at_ms = times_of_loss_ms(options);
  std::string lines;
  for (int gpu = 0; gpu < options.gpus; ++gpu) {
    lines += fmt::format("bus={} mib={} mode={} switch_links=18 hopper=1 lost_at_ms={}\n",
                         0x10 + gpu, mib, options.exclusive ? 1 : 0, lost_at_ms[gpu]);
  }
  return lines;
}

/// Passes on the signals that are sent to this process. Those of a terminal reach the command by
/// themselves, as it stays in this process group.
ExitStatus run_to_its_end(const Command& command) {
  sigset_t handled;
  sigset_t before;
  ::sigemptyset(&handled);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2})
    ::sigaddset(&handled, number);
  ::pthread_sigmask(SIG_BLOCK, &handled, &before);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &before);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  errno = ::posix_spawnp(&pid, command[0].c_str(), nullptr, &attributes, c_strings(command).data(),
                         ::environ);
  if (errno != 0) throw_errno("cannot run " + command[0]);
  int status = 0;
  while (::waitpid(pid, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (::sigwaitinfo(&handled, &signal) > 0 && signal.si_code == SI_USER)
      ::kill(pid, signal.si_signo);
  }
  return ExitStatus::from_wait(status);
}

int run_on_node(const Command& command, const Options& options) {
  const PrivateFolder folder;
  const std::filesystem::path machine = folder.path() / "machine";
  std::ofstream(machine) << describe_machine(options);
  const std::filesystem::path libraries = std::filesystem::path(this_program()[0]).parent_path();
  for (const auto& [name, value] : stand_in::variables_for(machine, libraries))
    set_env(name, value);
  if (!get_env("CORRAL_LOCK_DIR")) set_env("CORRAL_LOCK_DIR", folder.path());

  const ExitStatus status = run_to_its_end(command);
  const stand_in::Findings findings = stand_in::findings_on(machine);
  for (const std::string& fault : findings.faults) fmt::print(stderr, "stand-in: {}\n", fault);
  fmt::print(stderr, "stand-in: saw {}, {} and {}. No real GPU was used.\n",
             count_of(findings.contexts, "context"), count_of(findings.nccl_ranks, "NCCL rank"),
             count_of(std::ssize(findings.faults), "fault"));
  if (!status.ok()) return status.signal == 0 ? status.code : 128 + status.signal;
  return findings.faults.empty() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Runs COMMAND on a stand-in GPU node. Options come before the command.",
               "scripts/stand-in");
  Options options;
  app.add_option("--gpus", options.gpus, "How many GPUs it has (8)")->check(CLI::Range(0, 64));
  app.add_option("--memory", options.memory, "The memory of each (80GiB)")->type_name("SIZE");
  app.add_flag("--exclusive", options.exclusive, "Put them in exclusive-process mode");
  app.add_option("--lose", options.losses, "Make a GPU fall off the bus, that long after the start")
      ->type_name("GPU:SECONDS")
      ->allow_extra_args(false);
  app.prefix_command();
  try {
    app.parse(argc, argv);
    Command command = app.remaining();
    if (!command.empty() && command[0] == "--") command.erase(command.begin());
    if (command.empty() || command[0].starts_with('-'))
      throw InvalidInput("give the options, and then a command to run\n" + app.help());
    return run_on_node(command, options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const corral::Error& error) {
    fmt::print(stderr, "stand-in: {}\n", error.what());
    return 2;
  }
}
