#include "corral/study/interrupt.h"

#include <atomic>

namespace corral::detail {
namespace {

std::atomic<bool> signalled = false;

void on_signal(int /*number*/) { signalled = true; }

}  // namespace

Interrupt::Interrupt() {
  signalled = false;
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  ::sigaction(SIGINT, &action, &earlier_interrupt_);
  ::sigaction(SIGTERM, &action, &earlier_terminate_);
}

Interrupt::~Interrupt() {
  ::sigaction(SIGINT, &earlier_interrupt_, nullptr);
  ::sigaction(SIGTERM, &earlier_terminate_, nullptr);
}

bool Interrupt::requested() { return signalled; }

}  // namespace corral::detail
