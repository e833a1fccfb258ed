#include "tools/node.h"

#include <cctype>
#include <fstream>
#include <set>
#include <sstream>

#include <fmt/core.h>

#include "runtime/text.h"

namespace stand_in {
namespace {

using corral::detail::get_env;

/// A search path with `first` before what this process has.
std::string in_front_of(const char* variable, const std::string& first) {
  const std::string rest = get_env(variable).value_or("");
  return rest.empty() ? first : first + ":" + rest;
}

struct LogLine {
  std::string kind;
  std::string session;  ///< The ranks of one group, and their children, share one.
  std::string process;
  std::string text;
};

std::vector<LogLine> read_log(const std::filesystem::path& machine) {
  std::vector<LogLine> lines;
  std::ifstream log(machine.string() + ".log");
  LogLine line;
  std::string pid;
  std::string program;
  while (std::getline(log >> line.kind >> line.session >> pid >> program >> std::ws, line.text)) {
    line.process = fmt::format("{} ({})", program, pid);
    lines.push_back(line);
  }
  return lines;
}

}  // namespace

corral::detail::Environment variables_for(const std::filesystem::path& machine,
                                          const std::filesystem::path& libraries) {
  // PyTorch's libraries name the real ones by an RPATH, which only a preload comes before. The
  // driver's two libraries are opened by name, so LD_LIBRARY_PATH does for them.
  std::vector<std::string> preloaded;
  for (const char* name : {"libcudart.so.13", "libnccl.so.2", "libcublas.so.13",
                           "libcublasLt.so.13", "libnvrtc.so.13"})
    preloaded.push_back(libraries / name);
  return {{"STAND_IN_MACHINE", machine},
          {"LD_PRELOAD", in_front_of("LD_PRELOAD", corral::detail::join(preloaded, ":"))},
          {"LD_LIBRARY_PATH", in_front_of("LD_LIBRARY_PATH", libraries)},
          {"PATH", in_front_of("PATH", libraries)},
          // Or PyTorch would keep the empty kernels that it compiles here for use on a real GPU.
          {"USE_PYTORCH_KERNEL_CACHE", "0"}};
}

Findings findings_on(const std::filesystem::path& machine) {
  const std::vector<LogLine> lines = read_log(machine);
  std::set<std::pair<std::string, std::string>> gpus_of_ranks;  // With their sessions.
  for (const LogLine& line : lines) {
    if (line.kind == "rank") gpus_of_ranks.emplace(line.session, line.text);
  }
  Findings findings;
  for (const LogLine& line : lines) {
    if (std::isupper(static_cast<unsigned char>(line.kind[0])) != 0)
      findings.faults.push_back(fmt::format("{} in {}: {}", line.kind, line.process, line.text));
    if (line.kind == "nccl") ++findings.nccl_ranks;
    if (line.kind != "context") continue;
    ++findings.contexts;
    std::string gpu;
    std::string own;
    std::istringstream(line.text) >> gpu >> own;
    // A rank that has several GPUs to itself may use them all.
    if (gpu != own && gpus_of_ranks.contains({line.session, gpu})) {
      findings.faults.push_back(
          fmt::format("STRAY in {}: the rank on GPU {} has a context on GPU {}, another rank's",
                      line.process, own, gpu));
    }
  }
  return findings;
}

}  // namespace stand_in
