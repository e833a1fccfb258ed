#include "runtime/abstract_name.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "runtime/error.h"

namespace corral::detail {
namespace {

/// A datagram socket can be connected to without listening.
Fd open_socket() { return Fd::checked(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"); }

sockaddr_un address_of(std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return address;
}

}  // namespace

std::optional<Fd> claim_abstract_name(std::string_view name) {
  Fd socket = open_socket();
  const sockaddr_un address = address_of(name);
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0)
    return socket;
  if (errno != EADDRINUSE) throw_errno("bind");
  return std::nullopt;
}

bool is_abstract_name_claimed(std::string_view name) {
  const sockaddr_un address = address_of(name);
  return ::connect(open_socket().get(), reinterpret_cast<const sockaddr*>(&address),
                   sizeof address) == 0;
}

}  // namespace corral::detail
