#include "study/kinds/command/command_process.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "runtime/error.h"
#include "runtime/files.h"

namespace corral::detail {

CommandProcess::CommandProcess(const Command& command, SpawnSetup setup, LineSplitter::Take take)
    : take_(std::move(take)) {
  std::vector<Fd> write_ends;
  for (int number = STDOUT_FILENO; take_ && number <= STDERR_FILENO; ++number) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("pipe");
    streams_.at(number - STDOUT_FILENO).pipe = Fd(ends[0]);
    setup.descriptors.emplace_back(write_ends.emplace_back(ends[1]).get(), number);
  }
  pid_ = spawn(command, setup);
  pidfd_ = open_pidfd(pid_);
}

std::optional<ExitStatus> CommandProcess::wait(Seconds timeout) {
  copy_output(deadline_after(timeout), /*or_exit=*/true);
  if (!pidfd_.wait_readable(Clock::now())) return std::nullopt;
  drain();
  return reap(pid_);
}

void CommandProcess::terminate() const {
  ::kill(-pid_, SIGTERM);
  ::kill(-pid_, SIGCONT);
}

void CommandProcess::wait_for_group() {
  constexpr Seconds kLookAgain{0.02};
  while (::kill(-pid_, 0) == 0) copy_output(deadline_after(kLookAgain), /*or_exit=*/false);
  drain();
}

void CommandProcess::copy_output(TimePoint deadline, bool or_exit) {
  std::array<pollfd, 3> watched{{{streams_[0].pipe.get(), POLLIN, 0},
                                 {streams_[1].pipe.get(), POLLIN, 0},
                                 {or_exit ? pidfd_.get() : -1, POLLIN, 0}}};
  if (::poll(watched.data(), watched.size(), poll_timeout_ms(deadline)) <= 0) return;
  for (std::size_t i = 0; i < streams_.size(); ++i) {
    if (watched.at(i).revents != 0) copy_from(streams_.at(i));
  }
}

/// One read takes all that the pipe holds.
void CommandProcess::copy_from(Stream& stream) {
  chunk_.resize(std::max<std::size_t>(chunk_.size(), ::fcntl(stream.pipe.get(), F_GETPIPE_SZ)));
  const ssize_t count = TEMP_FAILURE_RETRY(::read(stream.pipe.get(), chunk_.data(), chunk_.size()));
  if (count <= 0) {
    stream.pipe = Fd();
    return;
  }
  const std::string_view bytes(chunk_.data(), count);
  // If the disk is full the log is lost, but not the reports. The driver notices by itself.
  write_all(STDOUT_FILENO, std::as_bytes(std::span(bytes)));
  stream.lines.feed(bytes, take_);
}

void CommandProcess::drain() {
  // A child such as tee may still pass the last lines on, while a daemon never closes the pipe.
  constexpr Seconds kStragglers{0.2};
  copy_output(Clock::now(), /*or_exit=*/false);
  const TimePoint deadline = deadline_after(kStragglers);
  while ((streams_[0].pipe || streams_[1].pipe) && Clock::now() < deadline)
    copy_output(deadline, /*or_exit=*/false);
  for (Stream& stream : streams_) stream.lines.finish(take_);
}

}  // namespace corral::detail
