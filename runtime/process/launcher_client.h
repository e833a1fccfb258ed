#pragma once

#include <functional>
#include <map>
#include <optional>

#include "runtime/connection.h"
#include "runtime/process/launch.h"

namespace corral::detail {

/// The driver's side of one launcher process. Every launch ends in exactly one GroupEnded, also if
/// the launcher dies; the driver then sweeps up what it left.
class LauncherClient {
 public:
  using Handler = std::function<void(const FromLauncher&)>;

  /// Throws InvalidInput if `program` cannot be run. The handler must not destroy the client.
  LauncherClient(EventLoop& loop, const Program& program, const std::filesystem::path& folder,
                 Handler handler);
  LauncherClient(const LauncherClient&) = delete;
  LauncherClient& operator=(const LauncherClient&) = delete;

  /// Kills whatever still runs, and waits for it.
  ~LauncherClient();

  bool alive() const { return exit_watch_.has_value(); }
  void launch(const LaunchGroup& group, std::vector<Fd> locks);
  void kill(LaunchId id);

 private:
  struct Group {
    pid_t keeper = 0;
    std::vector<Fd> locks;
  };

  void on_packet(const Packet& packet);
  void on_exit();
  void stop();
  void refuse(const std::string& reason);
  void sweep() const;

  std::string name_;
  std::string tag_;  ///< In the environment of everything descended from this launcher.
  Handler handler_;
  Child process_;
  Connection connection_;
  std::optional<EventLoop::Watch> exit_watch_;
  std::map<LaunchId, Group> groups_;
  bool has_answered_ = false;
  std::string refusal_;
  std::shared_ptr<bool> lifetime_ = std::make_shared<bool>();
};

}  // namespace corral::detail
