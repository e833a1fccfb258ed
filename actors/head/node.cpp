#include "corral/actors/head/node.h"

#include <utility>

#include "corral/runtime/error.h"
#include "corral/runtime/overloaded.h"

namespace corral::detail {

Node::Node(EventLoop& loop, const Topology& topology, std::uint64_t busy_bytes,
           std::filesystem::path folder, Handler handler)
    : loop_(loop),
      folder_(std::move(folder)),
      handler_(std::move(handler)),
      gpus_(loop, topology, busy_bytes, [this](const std::string& uuid, const std::string& reason) {
        emit(GpuBusy{uuid, reason});
      }) {}

void Node::launch(const NodeLaunch& order) {
  const LaunchId id = order.group.id;
  try {
    std::optional<std::vector<Fd>> locks = gpus_.claim(order.gpu_uuids);
    if (!locks) {
      emit(LaunchRefused{id});
      return;
    }
    running_.emplace(id, Running{order.program, order.gpu_uuids});
    launcher_for(order.program).launch(order.group, std::move(*locks));
    emit(LaunchAccepted{id});
  } catch (const Error& error) {
    end({id, error.what()});
  }
}

void Node::kill(LaunchId id) {
  const auto found = running_.find(id);
  if (found != running_.end()) launchers_.at(found->second.program)->kill(id);
}

LauncherClient& Node::launcher_for(const Program& program) {
  std::unique_ptr<LauncherClient>& launcher = launchers_[program];
  if (!launcher || !launcher->alive()) {
    launcher = std::make_unique<LauncherClient>(
        loop_, program, folder_, [this](const FromLauncher& event) {
          std::visit(Overloaded{[](const KeeperStarted&) {},
                                [&](const RankExited& exited) { emit(exited); },
                                [&](const GroupEnded& ended) { end(ended); }},
                     event);
        });
  }
  return *launcher;
}

void Node::end(const GroupEnded& ended) {
  if (const auto running = running_.extract(ended.id)) gpus_.release(running.mapped().gpu_uuids);
  emit(ended);
}

void Node::emit(NodeEvent event) {
  loop_.after({}, [this, event = std::move(event)] { handler_(event); });
}

}  // namespace corral::detail
