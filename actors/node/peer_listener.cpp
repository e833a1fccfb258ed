#include "actors/node/peer_listener.h"

#include <utility>

#include <fmt/core.h>

#include "actors/protocol/messages.h"
#include "runtime/error.h"
#include "runtime/error_stream.h"

namespace corral::detail {

PeerListener::PeerListener(EventLoop& loop, Handlers handlers)
    : loop_(loop), handlers_(std::move(handlers)), listener_(head_socket_in(folder())) {
  folder_.remove_abandoned();
  restore_regularly();
}

void PeerListener::restore() {
  if (std::error_code ignored; !std::filesystem::exists(head_socket_in(folder()), ignored)) {
    close();
    folder_.restore();
    listener_.emplace(head_socket_in(folder()));
    handlers_.on_restored();
  }
  if (listener_ && !accepting_)
    accepting_.emplace(loop_, listener_->fd().get(), [this] { accept(); });
}

void PeerListener::close() {
  accepting_.reset();
  listener_.reset();
}

void PeerListener::restore_regularly() {
  constexpr Seconds kPeriod{0.25};
  restore();
  loop_.after(kPeriod, [this] { restore_regularly(); });
}

void PeerListener::accept() {
  std::optional<Channel> channel;
  try {
    if (listener_) channel = listener_->accept();
  } catch (const MachineFault& error) {
    accepting_.reset();  // Until the next `restore`, or the loop would spin.
    if (!std::exchange(has_complained_, true))
      queue_for_stderr(fmt::format("corral: a rank waits to start: {}\n", error.what()));
  }
  if (channel) handlers_.on_peer(std::move(*channel));
}

}  // namespace corral::detail
