#include "runtime/limits.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <latch>
#include <vector>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/fd.h"

namespace corral::detail {

void raise_descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

void require_descriptors(std::size_t count, std::string_view purpose) {
  std::vector<Fd> taken;
  while (taken.size() < count) {
    if (taken.emplace_back(::eventfd(0, EFD_CLOEXEC))) continue;
    const int code = errno;
    throw_errno(fmt::format("corral needs {} more file descriptors for {}, and can get {}", count,
                            purpose, taken.size() - 1),
                code);
  }
}

void require_tasks(std::size_t count, std::string_view purpose) {
  std::latch all_started(1);
  const auto wait = [](void* latch) -> void* {
    static_cast<std::latch*>(latch)->wait();
    return nullptr;
  };
  constexpr std::size_t kStackBytes = std::size_t{1} << 20U;  // Address space may be limited too.
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, kStackBytes);
  std::vector<pthread_t> threads;
  threads.reserve(count);
  int code = 0;
  for (pthread_t thread{}; threads.size() < count && code == 0;) {
    code = ::pthread_create(&thread, &attributes, wait, &all_started);
    if (code == 0) threads.push_back(thread);
  }
  all_started.count_down();
  for (const pthread_t thread : threads) ::pthread_join(thread, nullptr);
  ::pthread_attr_destroy(&attributes);
  if (!is_shortage(code)) return;
  throw_errno(fmt::format("corral needs {} more processes and threads for {}, and can start {}",
                          count, purpose, threads.size()),
              code);
}

}  // namespace corral::detail
