#include "runtime/channel.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr int kSocketType = SOCK_SEQPACKET | SOCK_CLOEXEC;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int) * Channel::kMaxFds)> bytes{};
};

sockaddr_un address_of(const std::filesystem::path& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  invariant(path.native().size() < sizeof address.sun_path, "socket paths are short");
  path.native().copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

std::vector<Fd> descriptors_in(msghdr& message) {
  std::vector<Fd> fds;
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) return fds;
  std::vector<int> numbers((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  if (!numbers.empty())
    std::memcpy(numbers.data(), CMSG_DATA(header), numbers.size() * sizeof(int));
  fds.reserve(numbers.size());
  for (const int number : numbers) fds.emplace_back(number);
  return fds;
}

}  // namespace

std::pair<Channel, Channel> Channel::pair() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, kSocketType, 0, ends.data()) != 0) throw_errno("socketpair");
  return {Channel(Fd(ends[0])), Channel(Fd(ends[1]))};
}

Channel Channel::connect(const std::filesystem::path& path) {
  Fd socket = Fd::checked(::socket(AF_UNIX, kSocketType, 0), "socket");
  const sockaddr_un address = address_of(path);
  if (TEMP_FAILURE_RETRY(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address),
                                   sizeof address)) != 0) {
    throw_errno("cannot connect to " + path.string());
  }
  return Channel(std::move(socket));
}

bool Channel::send(std::string_view bytes, std::span<const Fd> fds) const {
  return send_with(0, bytes, fds) == Sent::yes;
}

Channel::Sent Channel::try_send(std::string_view bytes, std::span<const Fd> fds) const {
  return send_with(MSG_DONTWAIT, bytes, fds);
}

Channel::Sent Channel::send_with(int flags, std::string_view bytes, std::span<const Fd> fds) const {
  if (bytes.size() > kMaxBytes || fds.size() > kMaxFds) {
    throw InvalidInput("a control message may hold at most " + format_bytes(kMaxBytes));
  }
  iovec body{.iov_base = const_cast<char*>(bytes.data()), .iov_len = bytes.size()};
  msghdr message{};
  message.msg_iov = &body;
  message.msg_iovlen = 1;
  ControlBuffer control;
  if (!fds.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(sizeof(int) * fds.size());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof(int) * fds.size());
    for (std::size_t i = 0; i < fds.size(); ++i) {
      const int number = fds[i].get();
      std::memcpy(CMSG_DATA(header) + (i * sizeof number), &number, sizeof number);
    }
  }
  if (TEMP_FAILURE_RETRY(::sendmsg(socket_.get(), &message, flags | MSG_NOSIGNAL)) >= 0) {
    return Sent::yes;
  }
  if (errno == EAGAIN) return Sent::full;
  if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN) return Sent::closed;
  throw_errno("sendmsg");
}

std::optional<Packet> Channel::receive() const {
  ssize_t size = 0;
  // A reset says only that the other end left something unread; what it sent is still queued.
  do {
    size = ::recv(socket_.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
  } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
  if (size <= 0) return std::nullopt;

  Packet packet{.bytes = std::string(size, '\0'), .fds = {}};
  iovec body{.iov_base = packet.bytes.data(), .iov_len = packet.bytes.size()};
  ControlBuffer control;
  msghdr message{};
  message.msg_iov = &body;
  message.msg_iovlen = 1;
  message.msg_control = control.bytes.data();
  message.msg_controllen = control.bytes.size();
  while (::recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC) < 0) {
    if (errno != EINTR && errno != ECONNRESET) return std::nullopt;
  }
  packet.fds = descriptors_in(message);
  return packet;
}

void Channel::shut_down() const { ::shutdown(socket_.get(), SHUT_RDWR); }

Listener::Listener(const std::filesystem::path& path)
    : socket_(Fd::checked(::socket(AF_UNIX, kSocketType | SOCK_NONBLOCK, 0), "socket")) {
  const sockaddr_un address = address_of(path);
  if (::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket_.get(), SOMAXCONN) != 0) {
    throw_errno("cannot listen at " + path.string());
  }
}

std::optional<Channel> Listener::accept() const {
  Fd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket && errno != EAGAIN && is_shortage(errno)) throw_errno("cannot accept a connection");
  ucred peer{};
  socklen_t size = sizeof peer;
  if (!socket || ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      peer.uid != ::geteuid()) {
    return std::nullopt;
  }
  return Channel(std::move(socket));
}

}  // namespace corral::detail
