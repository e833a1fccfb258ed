#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include <fmt/core.h>

#include "runtime/process/child.h"
#include "runtime/text.h"
#include "scheduler/topology/machine.h"
#include "scheduler/topology/topology_file.h"

namespace corral::detail {
namespace {

/// Returns the offset of the <topology> element. hwloc says only "invalid", without a line, so the
/// common damage (a cut, or lost lines) is looked for here first.
std::size_t check_tags(std::string_view text) {
  constexpr std::size_t kMaxNesting = 100;
  std::vector<std::string_view> open;
  std::optional<std::size_t> root;
  for (std::size_t at = text.find('<'); at != std::string_view::npos; at = text.find('<', at)) {
    const auto fail = [&](const std::string& problem) {
      return TopologySyntaxError(line_at(text, at), problem);
    };
    const std::size_t end = text.find(text.substr(at).starts_with("<!--") ? "-->" : ">", at);
    if (end == std::string_view::npos) throw fail("the file ends inside a tag; copy all of it");
    const std::string_view tag = text.substr(at + 1, end - at - 1);
    const std::string_view name = tag.substr(0, tag.find_first_of(" \t\n"));
    if (name.starts_with('/')) {
      if (open.empty() || open.back() != name.substr(1)) {
        throw fail(fmt::format(
            "<{}> closes nothing that is open, so lines are missing; copy the file again", name));
      }
      open.pop_back();
    } else if (!name.starts_with('?') && !name.starts_with('!') && !tag.ends_with('/')) {
      if (!root && name != "topology")
        throw fail("this XML is not hwloc's; write it with 'lstopo --whole-io FILE.xml'");
      if (open.size() == kMaxNesting)
        throw fail(fmt::format("elements are nested more than {} deep", kMaxNesting));
      if (!root) root = at;
      open.push_back(name);
    }
    at = end;
  }
  if (!root || !open.empty()) {
    throw TopologySyntaxError(line_at(text, text.find_last_not_of('\n')),
                              "the file ends before </topology>; copy all of it");
  }
  return *root;
}

/// hwloc trusts its XML, and crashes on some well-formed files. So a forked child loads the XML
/// first.
bool hwloc_survives(const std::string& xml) {
  constexpr unsigned kMostSeconds = 10;
  const pid_t pid = ::fork();
  if (pid < 0) throw_errno("fork");
  if (pid > 0) return reap(pid).ok();
  for (const int number : {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGALRM}) std::signal(number, SIG_DFL);
  ::prctl(PR_SET_DUMPABLE, 0);
  ::close(STDERR_FILENO);
  ::alarm(kMostSeconds);
  ::_exit(Machine::from_xml(xml) ? 0 : 1);
}

}  // namespace

Topology parse_hwloc_xml(const std::string& text) {
  const std::size_t root = check_tags(text);
  const std::size_t root_line = line_at(text, root);
  // Starting at the root spares hwloc's built-in parser the comments that it cannot read.
  const std::string xml = text.substr(root);
  const std::optional<Machine> machine =
      hwloc_survives(xml) ? Machine::from_xml(xml) : std::nullopt;
  if (!machine) {
    throw TopologySyntaxError(
        root_line,
        "hwloc cannot read this topology; if a newer hwloc wrote it, "
        "write it again with 'lstopo --whole-io --export-xml-flags v2 FILE.xml'");
  }
  const std::vector<PciAddress> addresses = machine->nvidia_gpus();
  if (addresses.size() > kMaxGpus)
    throw TopologySyntaxError(root_line, fmt::format("a node may have at most {} GPUs", kMaxGpus));

  Topology node{.cpus = machine->cpus(), .memory_bytes = machine->memory_bytes()};
  if (!node.cpus.empty()) node.cpu_capacity = static_cast<int>(node.cpus.size());
  const auto nvlinks = machine->nvlinks(addresses);
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    Gpu gpu{.number = static_cast<int>(i), .pci_address = addresses[i].to_string()};
    machine->identify(addresses[i], gpu);
    machine->locate(addresses[i], gpu);
    node.gpus.push_back(std::move(gpu));
    std::vector<Link>& row = node.links.emplace_back(addresses.size());
    for (std::size_t j = 0; j < addresses.size(); ++j) {
      if (i == j) continue;
      if (nvlinks && (*nvlinks)[i][j] != (*nvlinks)[j][i]) {
        throw TopologySyntaxError(line_at(text, text.find("NVLinkBandwidth")),
                                  fmt::format("the NVLink bandwidth from GPU {} to GPU {} differs "
                                              "from the way back; write the file again",
                                              i, j));
      }
      row[j] = {nvlinks ? (*nvlinks)[i][j] : 0, machine->path_between(addresses[i], addresses[j])};
    }
  }
  if (addresses.empty()) {
    node.notes.emplace_back(
        "the file lists no NVIDIA GPU; write it with 'lstopo --whole-io FILE.xml'");
  } else if (!nvlinks && addresses.size() > 1) {
    node.notes.emplace_back(
        "the file records no NVLinks, though the node may have them; 'nvidia-smi topo -m' does");
  }
  return node;
}

}  // namespace corral::detail
