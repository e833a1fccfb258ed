#include "actors/peer/switchboard.h"

namespace corral::detail {

void Switchboard::close(Line line) {
  if (const auto closed = sockets_.extract(line)) poller_.remove(closed.mapped().fd());
  unread_.erase(line);
}

void Switchboard::mark_unread(Line line) {
  if (sockets_.contains(line)) unread_.insert(line);
}

void Switchboard::read(const std::function<void(Line, const Frame&)>& deliver) {
  while (!unread_.empty()) {
    const Line line = *unread_.begin();
    while (const std::optional<Frame> frame = sockets_.at(line).try_receive())
      deliver(line, *frame);
    unread_.erase(line);
  }
}

Switchboard::Line Switchboard::add(Socket socket) {
  poller_.add(socket.fd(), ++last_);
  sockets_.emplace(last_, std::move(socket));
  unread_.insert(last_);
  return last_;
}

Socket& Switchboard::use(Line line) {
  unread_.insert(line);
  return sockets_.at(line);
}

}  // namespace corral::detail
