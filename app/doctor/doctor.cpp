#include "app/doctor/doctor.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/core.h>

#include "actors/driver.h"
#include "actors/sharing.h"
#include "runtime/text.h"
#include "scheduler/topology/shared_library.h"
#include "study/spec/warnings.h"

namespace corral::detail {
namespace {

using Level = Finding::Level;

/// corral's messages have the form "what is wrong; what to do".
Finding from_message(std::string check, Level level, const std::string& message) {
  const std::size_t split_at = std::min(message.find("; "), message.size());
  return {std::move(check), level, message.substr(0, split_at),
          message.substr(std::min(split_at + 2, message.size()))};
}

void examine_gpus(const Topology& node, const ClusterOptions& options,
                  std::vector<Finding>& findings) {
  const Level level = node.gpus.empty() ? Level::problem : Level::warning;
  if (!node.gpus.empty())
    findings.push_back(
        {"driver", Level::ok,
         fmt::format("CUDA works, with {}: {}", count_of(std::ssize(node.gpus), "usable GPU"),
                     names_of(node.gpus))});
  for (const std::string& note : node.notes) {
    const bool about_driver =
        note.starts_with("cu") || note.starts_with("the NVIDIA") || note.starts_with("NVML");
    findings.push_back(from_message(about_driver ? "driver" : "visibility", level, note));
  }
  if (std::ranges::count(findings, "visibility", &Finding::check) == 0) {
    const std::optional<std::string> visible = get_env("CUDA_VISIBLE_DEVICES");
    findings.push_back({"visibility", Level::ok,
                        visible ? "CUDA_VISIBLE_DEVICES=" + *visible
                                : "CUDA_VISIBLE_DEVICES is not set, so it hides nothing"});
  }
  const NodeUse use = use_of(node, options.busy_above_bytes);
  for (const auto& [uuid, reason] : use.busy) {
    findings.push_back(
        {"busy", Level::warning,
         fmt::format("GPU {} {}", std::ranges::find(node.gpus, uuid, &Gpu::uuid)->name(), reason),
         "corral skips it until it is free; nvidia-smi shows who uses it"});
  }
}

Finding examine_runtime(const CudaVersions& cuda) {
  const std::string driver = "the driver is made for CUDA " + format_cuda_version(cuda.driver);
  if (cuda.runtime == 0)
    return {"runtime", Level::ok, driver + ", and each trial brings its own runtime"};
  const std::string both =
      fmt::format("trials use CUDA {}, and {}", format_cuda_version(cuda.runtime), driver);
  if (!cuda.runtime_is_too_new()) return {"runtime", Level::ok, both};
  return {"runtime", Level::problem, both,
          fmt::format("install a PyTorch for CUDA {}, as scripts/setup does, or a newer driver",
                      cuda.driver / 1000)};
}

Finding examine_nccl() {
  const std::optional<SharedLibrary> nccl =
      SharedLibrary::open({get_env("CORRAL_NCCL").value_or(CORRAL_NCCL_PATH), "libnccl.so.2"});
  int version = 0;
  if (!nccl || nccl->call("ncclGetVersion", &version) != 0) {
    return {"nccl", Level::warning,
            "libnccl.so.2 was not found, so a trial can train on one GPU only",
            "build corral with a CUDA PyTorch, which brings NCCL"};
  }
  const std::string found =
      fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  if (get_env("NCCL_P2P_DISABLE") == "1") {
    return {"nccl", Level::warning, found + " is kept off NVLink by NCCL_P2P_DISABLE=1",
            "unset it, unless peer access hangs on this machine"};
  }
  return {"nccl", Level::ok, found + " loads"};
}

Finding examine_limit(int resource, std::string_view what, rlim_t least, bool corral_raises_it,
                      char flag) {
  rlimit limit{};
  ::getrlimit(resource, &limit);
  const rlim_t usable = corral_raises_it ? limit.rlim_max : limit.rlim_cur;
  const std::string detail =
      fmt::format("{}: {}", what, usable == RLIM_INFINITY ? "unlimited" : std::to_string(usable));
  if (usable >= least) return {"limits", Level::ok, detail};
  return {"limits", Level::warning, detail,
          least == RLIM_INFINITY
              ? fmt::format("CUDA reserves a great deal; run 'ulimit -{} unlimited'", flag)
              : fmt::format("raise it to {} or more ('ulimit -{}', or /etc/security/limits.conf)",
                            least, flag)};
}

Finding examine_locks() {
  const std::filesystem::path folder = gpu_lock_folder();
  if (::access(folder.c_str(), W_OK) == 0)
    return {"locks", Level::ok, "GPU locks go in " + folder.string()};
  return {"locks", Level::problem, "GPU locks cannot be made in " + folder.string(),
          "set CORRAL_LOCK_DIR, for all users, to a folder that all can write"};
}

}  // namespace

std::vector<Finding> examine_machine(const ClusterOptions& options) {
  std::vector<Finding> findings;
  try {
    const Topology node = topology_for(options);
    examine_gpus(node, options, findings);
    if (node.cuda.driver != 0) findings.push_back(examine_runtime(node.cuda));
    const std::optional<std::string> shm = dev_shm_warning(node);
    findings.push_back(shm ? from_message("/dev/shm", Level::warning, *shm)
                           : Finding{"/dev/shm", Level::ok,
                                     node.dev_shm_bytes
                                         ? format_bytes(*node.dev_shm_bytes) + " free"
                                         : "size unknown"});
    findings.push_back({"limits", Level::ok,
                        fmt::format("{} and {} of memory are usable",
                                    count_of(node.cpu_capacity.value_or(0), "CPU"),
                                    format_bytes(node.memory_bytes.value_or(0)))});
  } catch (const Error& error) {
    findings.push_back(from_message("driver", Level::problem, error.what()));
  }
  findings.push_back(examine_limit(RLIMIT_NOFILE, "open files", 4096, true, 'n'));
  findings.push_back(examine_limit(RLIMIT_NPROC, "processes and threads", 2048, false, 'u'));
  findings.push_back(examine_limit(RLIMIT_AS, "bytes of address space", RLIM_INFINITY, false, 'v'));
  findings.push_back(examine_nccl());
  findings.push_back(examine_locks());
  return findings;
}

}  // namespace corral::detail
