#include "actors/node/node.h"

#include <sched.h>

#include <utility>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/overloaded.h"

namespace corral::detail {

NodeInfo describe_this_node(Topology topology, std::filesystem::path folder) {
  cpu_set_t mask{};
  ::sched_getaffinity(0, sizeof mask, &mask);
  return {std::move(topology), std::move(folder), CPU_COUNT(&mask)};
}

Node::Node(EventLoop& loop, const NodeInfo& info, std::uint64_t busy_bytes, Handler handler)
    : loop_(loop),
      folder_(info.folder),
      handler_(std::move(handler)),
      gpus_(loop, info.topology, busy_bytes,
            {.on_busy = [this](const std::string& uuid,
                               const std::string& reason) { emit(GpuBusy{uuid, reason}); },
             .on_fault = [this](const GpuFault& fault) { emit(fault); }}) {}

void Node::execute(const NodeCommand& command) {
  std::visit(Overloaded{[this](const NodeLaunch& wanted) { launch(wanted); },
                        [this](KillGroup group) { kill(group.id); },
                        [this](CheckGpusAtEnd failed) { mark_failed(failed.id); }},
             command);
}

void Node::launch(const NodeLaunch& command) {
  const LaunchId id = command.group.id;
  try {
    std::optional<std::vector<Fd>> locks = gpus_.claim(command.gpu_uuids);
    if (!locks) {
      emit(LaunchRefused{id});
      return;
    }
    running_[id] = {command.gpu_uuids, command.group.ranks.size()};
    launcher_for(command.program).launch(command.group, std::move(*locks));
    emit(LaunchAccepted{id});
  } catch (const std::exception& error) {
    end({id, error.what()});
  }
}

void Node::kill(LaunchId id) {
  for (auto& entry : launchers_) entry.second.kill(id);
}

LauncherClient& Node::launcher_for(const Program& program) {
  std::erase_if(launchers_, [](const auto& entry) {
    return !entry.second.alive() && !entry.second.has_groups();
  });
  for (auto [same, last] = launchers_.equal_range(program); same != last; ++same) {
    if (same->second.alive()) return same->second;
  }
  // The launcher holds no lease, so whatever its program does while it loads must find no GPU.
  Program without_gpus = program;
  without_gpus.environment["CUDA_VISIBLE_DEVICES"] = "";
  const LauncherClient::Handlers handlers{
      .on_exited =
          [this](const RankExited& exited) {
            if (!exited.status.ok()) mark_failed(exited.id);
            emit(exited);
          },
      .on_ended = [this](const GroupEnded& ended) { end(ended); }};
  return launchers_
      .emplace(std::piecewise_construct, std::tie(program),
               std::tie(loop_, without_gpus, folder_, handlers))
      ->second;
}

void Node::mark_failed(LaunchId id) {
  if (const auto found = running_.find(id); found != running_.end()) found->second.failed = true;
}

void Node::end(const GroupEnded& ended) {
  const auto running = running_.find(ended.id);
  if (running != running_.end() && ended.stuck) {
    for (const std::string& uuid : running->second.gpu_uuids)
      gpus_.on_fault({uuid, GpuFault::Kind::faulty, "is held by " + ended.fault});
    release(ended);
  } else if (running != running_.end() && running->second.failed) {
    gpus_.check(running->second.gpu_uuids, [this, ended] { release(ended); });
  } else {
    release(ended);
  }
}

void Node::release(const GroupEnded& ended) {
  if (const auto running = running_.extract(ended.id)) {
    gpus_.release(running.mapped().gpu_uuids);
    std::error_code ignored;
    for (std::size_t rank = 0; rank < running.mapped().ranks; ++rank)
      std::filesystem::remove(folder_ / fmt::format("{}.{}", ended.id, rank), ignored);
  }
  emit(ended);
}

void Node::emit(NodeEvent event) {
  loop_.after({}, [this, event = std::move(event)] { handler_(event); });
}

}  // namespace corral::detail
