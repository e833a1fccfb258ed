#include "study/interrupt.h"

#include <algorithm>
#include <atomic>

#include "actors/job.h"
#include "runtime/clock.h"

namespace corral::detail {
namespace {

std::atomic<int> catchers = 0;
std::atomic<int> requests = 0;
std::atomic<bool> warned = false;
std::atomic<Clock::rep> last_request = 0;

void on_signal(int number) {
  // timeout(1) and some shells signal a process and then its group, which is one request.
  constexpr std::chrono::milliseconds kEcho{20};
  if (std::ranges::count(kWarningSignals, number) > 0) warned = true;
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
    warned = false;
    last_request = 0;
  }
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE})
    ::sigaction(number, &action, &earlier_[number]);
  if (!current_job()) return;
  for (const int number : kWarningSignals) ::sigaction(number, &action, &earlier_[number]);
}

Interrupt::~Interrupt() {
  --catchers;
  for (const auto& [number, action] : earlier_) ::sigaction(number, &action, nullptr);
}

int Interrupt::count() { return std::max(requests.load(), warned ? 1 : 0); }

bool Interrupt::ends_waiting() { return catchers > 0 && requests > (current_job() ? 1 : 0); }

bool Interrupt::by_warning() { return warned; }

}  // namespace corral::detail
