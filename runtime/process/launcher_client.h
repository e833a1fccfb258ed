#pragma once

#include <functional>
#include <map>
#include <optional>

#include "runtime/connection.h"
#include "runtime/process/launch.h"
#include "runtime/process/sweep.h"

namespace corral::detail {

/// The driver's side of one launcher process. Every launch ends in exactly one GroupEnded, also if
/// the launcher dies; the driver then sweeps up what it left.
///
/// A launcher that has been stopped is continued. One that does not answer for CORRAL_KILL_TIMEOUT
/// is killed, and a group that outlives its kill for as long ends as stuck. Those times are counted
/// in beats of the loop, so they stand still while the driver is suspended too.
class LauncherClient {
 public:
  struct Handlers {
    std::function<void(const RankExited&)> on_exited;
    std::function<void(const GroupEnded&)> on_ended;
  };

  /// Throws InvalidInput if `program` cannot be run. The handlers must not destroy the client.
  LauncherClient(EventLoop& loop, const Program& program, const std::filesystem::path& folder,
                 Handlers handlers);
  LauncherClient(const LauncherClient&) = delete;
  LauncherClient& operator=(const LauncherClient&) = delete;

  /// Kills whatever still runs, and waits for it.
  ~LauncherClient();

  /// Whether it takes launches.
  bool alive() const { return exit_watch_.has_value() && fault_.empty(); }
  bool has_groups() const { return !groups_.empty(); }

  void launch(const LaunchGroup& group, std::vector<Fd> locks);

  /// Does nothing to a group that is not this launcher's.
  void kill(LaunchId id);

 private:
  struct Group {
    pid_t keeper = 0;
    std::vector<Fd> locks;
    std::optional<int> beats_since_kill;
  };

  void on_packet(const Packet& packet);
  void on_exit();
  void stop();
  void refuse(const std::string& reason);
  void beat();
  void check_launcher();
  void check_killed_groups();
  void tell_of_stopped_ranks();
  void end_swept_groups(TimePoint deadline);
  std::vector<ProcessInfo> sweep(TimePoint deadline) const;

  EventLoop& loop_;
  int patience_;  ///< In beats.
  std::string name_;
  std::string tag_;  ///< In the environment of everything descended from this launcher.
  Handlers handlers_;
  Child process_;
  Connection connection_;
  std::optional<EventLoop::Watch> exit_watch_;
  std::map<LaunchId, Group> groups_;
  bool has_answered_ = false;
  int unanswered_pings_ = 0;
  std::uint64_t beats_ = 0;
  std::map<pid_t, int> stopped_;  ///< How many looks in a row have found each so.
  std::string fault_;             ///< Why the launcher has been killed, or how it has died.
  std::shared_ptr<bool> lifetime_ = std::make_shared<bool>();
};

}  // namespace corral::detail
