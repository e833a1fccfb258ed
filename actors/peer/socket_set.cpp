#include "actors/peer/socket_set.h"

namespace corral::detail {

void SocketSet::close(Id id) {
  if (const auto closed = sockets_.extract(id)) poller_.remove(closed.mapped().fd());
  unread_.erase(id);
}

void SocketSet::send(Id id, std::string_view receiver, std::string_view bytes) {
  const auto found = sockets_.find(id);
  if (found == sockets_.end()) return;
  unread_.insert(id);
  if (receiver.empty()) {
    found->second.send(bytes);
  } else {
    found->second.send_to(receiver, bytes);
  }
}

bool SocketSet::restore_address(Id id) {
  if (!sockets_.at(id).restore_address()) return false;
  unread_.insert(id);
  return true;
}

void SocketSet::mark_unread(Id id) {
  if (sockets_.contains(id)) unread_.insert(id);
}

void SocketSet::read(const std::function<void(Id, const Frame&)>& deliver) {
  while (!unread_.empty()) {
    const Id id = *unread_.begin();
    while (const std::optional<Frame> frame = sockets_.at(id).try_receive()) deliver(id, *frame);
    unread_.erase(id);
  }
}

SocketSet::Id SocketSet::add(Socket socket) {
  poller_.add(socket.fd(), ++last_id_);
  sockets_.emplace(last_id_, std::move(socket));
  unread_.insert(last_id_);
  return last_id_;
}

}  // namespace corral::detail
