#include "runtime/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <span>

#include "runtime/error.h"

namespace corral::detail {
namespace {

constexpr std::uint64_t kWakeupToken = 0;

void control(const Fd& epoll, int operation, int fd, std::uint32_t events, std::uint64_t token) {
  epoll_event event{.events = events, .data = {.u64 = token}};
  if (::epoll_ctl(epoll.get(), operation, fd, &event) != 0) throw_errno("epoll_ctl");
}

}  // namespace

Poller::Poller()
    : epoll_(Fd::checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      wakeup_(Fd::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {
  add(wakeup_.get(), kWakeupToken);
}

void Poller::add(int fd, std::uint64_t token) const {
  control(epoll_, EPOLL_CTL_ADD, fd, EPOLLIN, token);
}

void Poller::also_wake_when_writable(int fd, std::uint64_t token, bool wanted) const {
  control(epoll_, EPOLL_CTL_MOD, fd, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN, token);
}

void Poller::remove(int fd) const { ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

std::vector<std::uint64_t> Poller::wait(TimePoint deadline) const {
  return take_events(poll_timeout_ms(deadline)).value_or(std::vector<std::uint64_t>());
}

std::optional<std::vector<std::uint64_t>> Poller::take_events(int timeout_ms) const {
  std::array<epoll_event, 64> events{};
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  if (count <= 0) return std::nullopt;
  std::vector<std::uint64_t> ready;
  for (const epoll_event& event : std::span(events).first(count)) {
    const std::uint64_t token = event.data.u64;
    if (token == kWakeupToken) {
      eventfd_t ignored = 0;
      ::eventfd_read(wakeup_.get(), &ignored);
    } else {
      ready.push_back(token);
    }
  }
  return ready;
}

void Poller::wake() const { ::eventfd_write(wakeup_.get(), 1); }

}  // namespace corral::detail
