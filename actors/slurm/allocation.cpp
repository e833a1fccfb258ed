#include "actors/slurm/allocation.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "actors/job.h"
#include "runtime/error.h"
#include "runtime/process/child.h"
#include "runtime/text.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {
namespace {

/// Whether srun has started this process. The shell of salloc has a step number too, but that is
/// one of the special numbers at the top of the range.
bool is_in_a_step() {
  constexpr std::uint32_t kFirstSpecialStep = 0xfffffff0;
  return parse_number<std::uint32_t>(get_env("SLURM_STEP_ID").value_or(""))
             .value_or(kFirstSpecialStep) < kFirstSpecialStep;
}

std::string ask_scontrol(Command arguments) {
  arguments.insert(arguments.begin(), "scontrol");
  auto [ours, theirs] = Channel::pair();
  Child scontrol(arguments, {.environment = current_environment(),
                             .descriptors = {{theirs.fd().get(), STDOUT_FILENO}},
                             .inherited_signals = job_signals_to_inherit()});
  theirs = Channel(Fd());
  std::string output;
  while (const std::optional<Packet> piece = ours.receive()) output += piece->bytes;
  if (const ExitStatus status = scontrol.wait(); !status.ok())
    throw Error(fmt::format("'{}' {}", join(arguments, " "), status.describe()));
  return output;
}

/// Counts the GPUs in text such as
/// "GRES=gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:3),shard:4(0/4)".
int count_gpus_in(std::string_view gres) {
  constexpr std::string_view kList = "(IDX:";
  std::size_t count = 0;
  for (const std::string_view entry : split(gres, ')')) {
    const std::size_t list = entry.find(kList);
    if (list == std::string_view::npos) continue;
    const std::string_view name = entry.substr(entry.find_last_of("=,/", list) + 1);
    if (name.starts_with("gpu:") || name.starts_with("gpu("))
      count +=
          parse_cpu_list(entry.substr(list + kList.size())).value_or(std::vector<int>()).size();
  }
  return static_cast<int>(count);
}

std::vector<AllocatedNode> ask_for_nodes(const std::string& job) {
  std::vector<AllocatedNode> nodes;
  for (const AllocatedNode& alike :
       parse_allocation(ask_scontrol({"--details", "show", "job", job}), job)) {
    const std::string names = ask_scontrol({"show", "hostnames", alike.name});
    for (const std::string_view name : split_words(names))
      nodes.push_back({std::string(name), alike.gpus});
  }
  if (nodes.empty()) throw Error("the job has no nodes");
  return nodes;
}

std::vector<AllocatedNode> allocated_nodes() {
  const std::optional<BatchJob> job = current_job();
  if (!job || is_in_a_step()) return {};
  try {
    return ask_for_nodes(job->id);
  } catch (const Error& error) {
    // A job of one node can do without Slurm's commands, which a container may lack.
    if (get_env("SLURM_JOB_NUM_NODES") == "1" && get_env("SLURMD_NODENAME")) return {};
    throw InvalidInput(
        fmt::format("cannot learn the nodes of Slurm job {}: {}. Put Slurm's commands on the PATH, "
                    "or unset SLURM_JOB_ID to use this machine alone",
                    job->id, error.what()));
  }
}

/// Runs `command` once on the node, with all that the job has there. One step over all nodes would
/// inherit the job's --gpus or --gpus-per-task, and so leave GPUs out.
Command srun_command(const AllocatedNode& node, const Command& command) {
  Command srun{"srun",      "--job-name=corral", "--nodes=1",       "--ntasks=1", "--whole",
               "--overlap", "--export=ALL",      "--cpu-bind=none", "--mpi=none", "--quiet"};
  srun.push_back("--nodelist=" + node.name);
  if (node.gpus > 0) srun.push_back(fmt::format("--gpus={}", node.gpus));
  srun.insert(srun.end(), command.begin(), command.end());
  return srun;
}

}  // namespace

Allocation current_allocation() {
  Allocation allocation;
  for (const AllocatedNode& node : allocated_nodes())
    allocation.nodes.push_back({node.name, srun_command(node, this_program())});
  allocation.setup = {.environment = srun_environment(),
                      .inherited_signals = job_signals_to_inherit()};
  allocation.describe_exit = [](const ExitStatus& status) {
    return status.ok() ? "Slurm ended its step" : "its srun " + status.describe();
  };
  allocation.describe_timeout = [](const std::string& nodes, Seconds waited) {
    return fmt::format("srun did not start an agent on {} within {}; see 'squeue --steps'", nodes,
                       format_duration(waited));
  };
  return allocation;
}

std::vector<AllocatedNode> parse_allocation(std::string_view details, const std::string& job) {
  constexpr std::string_view kNodes = "Nodes=";
  std::vector<AllocatedNode> lists;
  bool is_ours = false;  // Given an array's id, scontrol shows all of the array's jobs.
  for (const std::string_view line : split(details, '\n')) {
    const std::vector<std::string_view> words = split_words(line);
    if (line.starts_with("JobId=")) is_ours = words[0] == "JobId=" + job;
    if (!is_ours || words.size() < 2 || !words[0].starts_with(kNodes)) continue;
    lists.push_back({std::string(words[0].substr(kNodes.size())), count_gpus_in(words.back())});
  }
  return lists;
}

Environment srun_environment() {
  // srun refuses SLURM_EXACT beside --whole, SLURM_DEBUG beside --quiet, and two SLURM_MEM_PER_*.
  constexpr std::array<std::string_view, 14> kPrefixes{
      "SLURM_CPUS_PER_", "SLURM_DEBUG",   "SLURM_DISTRIBUTION", "SLURM_EXACT",  "SLURM_GPU",
      "SLURM_GRES",      "SLURM_LABELIO", "SLURM_MEM_PER_",     "SLURM_NPROCS", "SLURM_NTASKS",
      "SLURM_STD",       "SLURM_TRES_",   "SLURM_UNBUFFEREDIO", "SRUN_"};
  Environment variables = current_environment();
  std::erase_if(variables, [&](const auto& variable) {
    return std::ranges::any_of(
        kPrefixes, [&](std::string_view prefix) { return variable.first.starts_with(prefix); });
  });
  // Otherwise one trial that runs out of host memory could end the step, and with it all the other
  // trials on the node.
  variables.insert_or_assign("SLURM_OOM_KILL_STEP", std::string("0"));
  return variables;
}

}  // namespace corral::detail
