#pragma once

#include <functional>
#include <optional>

#include "runtime/channel.h"
#include "runtime/event_loop.h"
#include "runtime/files.h"

namespace corral::detail {

/// A machine's private folder for sockets, and the socket in it at which peers reach the head or
/// its agent. Temporary folders get cleaned, so it makes both again if they are deleted.
class PeerListener {
 public:
  struct Handlers {
    std::function<void(Channel)> on_peer;
    std::function<void()> on_restored;
  };

  /// It must last as long as the loop runs.
  PeerListener(EventLoop& loop, Handlers handlers);

  const std::filesystem::path& folder() const { return folder_.path(); }

  /// Does now what it otherwise does four times a second. Throws Error if that cannot be done.
  void restore();

  /// Turns away all who wait or come. The loop must not run afterwards.
  void close();

 private:
  void restore_regularly();
  void accept();

  EventLoop& loop_;
  Handlers handlers_;
  PrivateFolder folder_;
  std::optional<Listener> listener_;
  std::optional<EventLoop::Watch> accepting_;
  bool has_complained_ = false;
};

}  // namespace corral::detail
