#include "study/kinds/command/port.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <random>

#include <fmt/core.h>

#include "runtime/abstract_name.h"
#include "runtime/error.h"

namespace corral::detail {
namespace {

// Below torchrun's 29400 and 29500, NCCL's 28028 and Linux's ephemeral ports, from 32768.
constexpr int kFirstPort = 20000;
constexpr int kPorts = 8000;

template <class Address>
bool try_bind(const Fd& socket, const Address& address) {
  return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

/// Binds for a moment, on every address as PyTorch's store will, and never listens.
bool is_free(int port) {
  const in_port_t number = htons(static_cast<std::uint16_t>(port));
  if (const Fd both(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
      both && !try_bind(both, sockaddr_in6{.sin6_family = AF_INET6, .sin6_port = number}) &&
      errno == EADDRINUSE)
    return false;
  return try_bind(Fd::checked(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"),
                  sockaddr_in{.sin_family = AF_INET, .sin_port = number});
}

}  // namespace

PortClaim::PortClaim() {
  const int start = static_cast<int>(std::random_device()() % kPorts);
  for (int offset = 0; offset < kPorts; ++offset) {
    port_ = kFirstPort + ((start + offset) % kPorts);
    claim_ = claim_abstract_name(fmt::format("corral-port-{}", port_)).value_or(Fd());
    if (claim_ && is_free(port_)) return;
  }
  throw MachineFault(
      fmt::format("every TCP port from {} to {} is in use, and a command trial needs one",
                  kFirstPort, kFirstPort + kPorts - 1));
}

int agree_on_port(HostCollective& ranks, std::optional<PortClaim>& claim) {
  if (ranks.rank() == 0 && !claim) claim.emplace();
  int port = claim ? claim->port() : 0;
  ranks.broadcast(std::as_writable_bytes(std::span(&port, 1)));
  return port;
}

}  // namespace corral::detail
