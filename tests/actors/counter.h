#pragma once

#include <unistd.h>

#include <filesystem>
#include <stdexcept>

#include "support/fixtures.h"

namespace corral::test {

class Counter {
 public:
  static constexpr auto interface() {
    return Actor<Counter(int)>("Counter")
        .method<&Counter::add>("add")
        .method<&Counter::pid>("pid")
        .method<&Counter::rank>("rank")
        .method<&Counter::fail>("fail")
        .method<&Counter::block_until>("block_until")
        .method<&Counter::exit>("exit");
  }

  explicit Counter(int start) : total_(start) {
    if (start < 0) throw std::invalid_argument("a negative start");
  }

  std::int64_t add(int amount) { return total_ += amount; }
  pid_t pid() const { return pid_; }
  int rank() const noexcept { return rank_; }
  void fail(const std::string& message) const {
    throw std::runtime_error(message + " at " + std::to_string(total_));
  }

  /// Creates FILE.begun, and returns once FILE exists.
  std::int64_t block_until(const std::filesystem::path& file) const {
    std::filesystem::create_directory(file.string() + ".begun");
    eventually([&] { return std::filesystem::exists(file); });
    return total_;
  }

  void exit() const { ::_exit(static_cast<int>(total_)); }

 private:
  std::int64_t total_;
  pid_t pid_ = ::getpid();
  int rank_ = this_actor::rank();
};

class ActorTest : public ScratchTest {
 protected:
  /// Returns once `counter` is inside a call, which ends when `unblock` is called.
  Future<std::int64_t> block(const Handle<Counter>& counter) const {
    Future<std::int64_t> blocked = counter.call<&Counter::block_until>(path("gate"));
    EXPECT_TRUE(eventually([&] { return std::filesystem::exists(path("gate.begun")); }));
    return blocked;
  }

  void unblock() const { write("gate", ""); }

  Cluster cluster{{.simulate = 4}};
};

}  // namespace corral::test
