#include "runtime/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "runtime/error.h"

namespace corral::detail {

Fd::~Fd() {
  if (fd_ >= 0) ::close(fd_);
}

Fd Fd::checked(long result, std::string_view operation) {
  if (result < 0) throw_errno(operation);
  return Fd(static_cast<int>(result));
}

Fd Fd::duplicate() const { return checked(::fcntl(fd_, F_DUPFD_CLOEXEC, 0), "dup"); }

bool Fd::wait_readable(TimePoint deadline) const {
  pollfd entry{.fd = fd_, .events = POLLIN, .revents = 0};
  while (::poll(&entry, 1, poll_timeout_ms(deadline)) <= 0) {
    if (Clock::now() >= deadline) return false;
  }
  return true;
}

}  // namespace corral::detail
