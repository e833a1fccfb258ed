#include "corral/study/run/interrupt.h"

#include <atomic>

#include "corral/runtime/clock.h"

namespace corral::detail {
namespace {

std::atomic<int> catchers = 0;
std::atomic<int> requests = 0;
std::atomic<Clock::rep> last_request = 0;

void on_signal(int number) {
  // timeout(1) and some shells signal a process and then its group, which is one request.
  constexpr std::chrono::milliseconds kEcho{20};
  if (number != SIGINT && number != SIGTERM) return;
  const Clock::rep now = Clock::now().time_since_epoch().count();
  if (Clock::duration(now - last_request.exchange(now)) < kEcho) return;
  if (++requests < 2) return;
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
}

}  // namespace

Interrupt::Interrupt() {
  if (catchers++ == 0) {
    requests = 0;
    last_request = 0;
  }
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < kSignals.size(); ++i)
    ::sigaction(kSignals.at(i), &action, &earlier_.at(i));
}

Interrupt::~Interrupt() {
  --catchers;
  for (std::size_t i = 0; i < kSignals.size(); ++i)
    ::sigaction(kSignals.at(i), &earlier_.at(i), nullptr);
}

int Interrupt::count() { return requests; }

}  // namespace corral::detail
