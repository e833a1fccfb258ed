#include "runtime/error_stream.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "runtime/clock.h"

namespace corral::detail {
namespace {

constexpr std::size_t kMostQueuedBytes = std::size_t{1} << 20U;
constexpr std::size_t kChunkBytes = 4096;
constexpr Seconds kPatience{2};

struct Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::string text;
  bool has_dropped = false;
  bool has_writer = false;
  TimePoint progressed_at;
};

/// It is never destroyed, since its writer may still be blocked when the process exits.
Queue& queue() {
  static auto* const only = new Queue;
  return *only;
}

/// Returns how many of the bytes are done with. A closed stream takes them all.
std::size_t write_some(const std::string& bytes) {
  const ssize_t count = ::write(STDERR_FILENO, bytes.data(), bytes.size());
  if (count >= 0) return count;
  if (errno != EAGAIN && errno != EINTR) return bytes.size();
  pollfd writable{STDERR_FILENO, POLLOUT, 0};
  ::poll(&writable, 1, -1);
  return 0;
}

/// The thread lives only while there is text, so that a program can still fork after a study.
void write_all_queued() {
  sigset_t broken_pipe;
  ::sigemptyset(&broken_pipe);
  ::sigaddset(&broken_pipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
  Queue& waiting = queue();
  std::unique_lock lock(waiting.mutex);
  while (!waiting.text.empty()) {
    const std::string chunk = waiting.text.substr(0, kChunkBytes);
    lock.unlock();
    const std::size_t written = write_some(chunk);
    lock.lock();
    waiting.text.erase(0, written);
    waiting.progressed_at = Clock::now();
    if (waiting.text.empty() && std::exchange(waiting.has_dropped, false))
      waiting.text = "corral: some output is left out, as nobody was reading it\n";
  }
  waiting.has_writer = false;
  waiting.changed.notify_all();
}

}  // namespace

void queue_for_stderr(std::string_view text) {
  Queue& waiting = queue();
  const std::scoped_lock lock(waiting.mutex);
  if (waiting.text.size() > kMostQueuedBytes) {
    waiting.has_dropped = true;
    return;
  }
  waiting.text += text;
  if (waiting.has_writer) return;
  try {
    std::thread(write_all_queued).detach();
    waiting.has_writer = true;
    waiting.progressed_at = Clock::now();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next text tries again.
  }
}

bool stderr_is_behind() {
  const std::scoped_lock lock(queue().mutex);
  return queue().has_writer;
}

void flush_stderr_queue() {
  Queue& waiting = queue();
  std::unique_lock lock(waiting.mutex);
  while (waiting.has_writer && Clock::now() < waiting.progressed_at + kPatience)
    waiting.changed.wait_for(lock, kPatience / 10);
}

}  // namespace corral::detail
