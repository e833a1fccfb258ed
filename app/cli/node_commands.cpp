// The commands for a node that several people share.

#include <set>

#include <fmt/core.h>

#include "actors/driver.h"
#include "actors/sharing.h"
#include "app/cli/commands.h"
#include "app/view/top_view.h"
#include "runtime/files.h"
#include "runtime/process/foreground.h"
#include "runtime/text.h"
#include "scheduler/placement/gpu_share.h"
#include "study/kinds/command/invocation.h"
#include "study/kinds/command/port.h"
#include "study/spec/study_file.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

/// The time that the other ranks have to end after one has failed.
constexpr Seconds kRankGrace{10};

Resources request_of(const Arguments& arguments) {
  auto [request, trials] = read_request(arguments.overrides);
  if (trials) throw InvalidInput("--set trials: exec runs one command once; remove it");
  if (shares_gpu(request) || request.gpus < 1) {
    throw InvalidInput(
        "--gpus: give a count from 1 up; a share of a GPU is only for trials of one study");
  }
  if (!arguments.per_gpu && request.ranks.value_or(1) != 1)
    throw InvalidInput("several ranks need --per-gpu");
  if (!arguments.per_gpu) request.ranks = 1;
  return request;
}

std::vector<ForegroundRank> ranks_on(const Placement& placement, std::optional<int> port,
                                     const fs::path& lease_folder) {
  const auto count = static_cast<int>(placement.ranks.size());
  std::vector<ForegroundRank> ranks;
  for (int rank = 0; rank < count; ++rank) {
    Environment variables = placement.environment;
    variables[kLeaseFolderVariable] = lease_folder;
    if (port) {
      variables["CORRAL_DEVICE"] = device_of(placement, rank);
      variables.merge(torchrun_variables({.values = {.port = port}, .attempt = 1}, rank, count));
    }
    variables.merge(current_environment());
    if (port)
      variables.merge(
          Environment{{"GLOO_SOCKET_IFNAME", "lo"}, {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}});
    ranks.push_back({std::move(variables), placement.ranks[rank].cpus});
  }
  return ranks;
}

void say(const std::string& line) { fmt::print(stderr, "corral: {}\n", printable(line)); }

}  // namespace

ExitCode exec_command(const Arguments& arguments) {
  const Command& command = arguments.command;
  if (command.empty())
    throw InvalidInput(
        "give the command after --, as in: corral exec --gpus 2 -- python3 train.py");
  const Resources request = request_of(arguments);
  // The wait may be long, so a mistyped name is caught before it.
  if (locate(command[0], fs::current_path(), get_env("PATH").value_or("/usr/bin:/bin")).empty()) {
    say(command[0] + " was not found");
    return ExitCode::not_found;
  }

  std::set<std::string> reasons;
  const auto say_wait = [&](const std::string& reason) {
    if (reasons.insert(reason).second) say("the command waits: it " + reason);
  };
  int status = 0;
  const auto run = [&](const HeldGpus& held) {
    if (!reasons.empty()) say("the command starts on GPUs " + names_of(held.placement.gpus));
    for (const std::string& warning : held.placement.warnings) say("warning: " + warning);
    const PrivateFolder folder;
    std::optional<PortClaim> port;
    if (arguments.per_gpu) port.emplace();
    status = run_in_foreground(
        command,
        ranks_on(held.placement, port ? std::optional(port->port()) : std::nullopt, folder.path()),
        held.locks, folder.path(), kRankGrace);
  };
  try {
    with_leased_gpus(cluster_options(arguments), request,
                     arguments.name.value_or(fs::path(command[0]).filename()), say_wait, run);
  } catch (const Infeasible& error) {
    throw Infeasible(fmt::format("the command {}", error.what()));
  }
  return static_cast<ExitCode>(status);
}

ExitCode top_command(const Arguments& arguments) {
  unset_env(kLeaseFolderVariable);  // It shows the whole machine, even from inside a lease.
  const ClusterOptions options = cluster_options(arguments);
  const Topology node = topology_for(options);
  const NodeUse use = use_of(node, options.busy_above_bytes);
  arguments.json ? print_json(top_json(node, use)) : print(format_top(node, use));
  return ExitCode::done;
}

}  // namespace corral::detail
