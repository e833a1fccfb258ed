// Actor calls and objects, and their floors. `actors_benchmark NAME` prints samples in seconds.

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <deque>
#include <map>

#include <corral/corral.h>
#include <fmt/core.h>
#include <zmq.hpp>

#include "runtime/files.h"

namespace {

constexpr int kWindow = 1000;
constexpr std::size_t kObjectBytes = 100'000'000;

struct Echo {
  static constexpr auto interface() {
    return corral::Actor<Echo()>("Echo").method<&Echo::echo>("echo");
  }

  int echo(int value) { return last = value; }

  int last = 0;
};

/// Each sample is the time of `work`, divided by the `items` in it. The first two warm up.
void sample(int items, const std::function<void()>& work, int samples = 7) {
  for (int i = -2; i < samples; ++i) {
    const auto began = std::chrono::steady_clock::now();
    work();
    const corral::Duration took = std::chrono::steady_clock::now() - began;
    if (i >= 0) fmt::print("{}\n", took.count() / items);
  }
}

/// With `window` calls unanswered at a time.
void calls(int count, int window) {
  const corral::Cluster cluster({.simulate = 1});
  const auto actor = cluster.spawn<Echo>();
  sample(count, [&] {
    std::deque<corral::Future<int>> open;
    for (int sent = 0; sent < count || !open.empty(); open.pop_front()) {
      while (sent < count && std::ssize(open) < window)
        open.push_back(actor.call<&Echo::echo>(sent++));
      open.front().get();
    }
  });
}

/// The same between two processes, with the same kinds of socket and nothing on top.
void bare_calls(int count, int window) {
  const corral::detail::PrivateFolder folder;
  const std::string address = "ipc://" + (folder.path() / "echo").string();
  const bool serves = ::fork() == 0;
  zmq::context_t context;
  zmq::socket_t socket(context, serves ? zmq::socket_type::router : zmq::socket_type::dealer);
  socket.set(zmq::sockopt::sndhwm, 0);
  zmq::message_t part;
  if (serves) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    socket.bind(address);
    while (socket.recv(part))
      socket.send(part, part.more() ? zmq::send_flags::sndmore : zmq::send_flags::none);
  }
  socket.connect(address);
  sample(count, [&] {
    for (int sent = 0, answered = 0; answered < count; answered += socket.recv(part) ? 1 : 0) {
      for (; sent < count && sent - answered < window; ++sent)
        socket.send(zmq::str_buffer("sixteen bytes..."));
    }
  });
}

void put_and_get() {
  const corral::Cluster cluster({.simulate = 1});
  const corral::SharedBytes value(std::vector(kObjectBytes, std::byte{7}));
  sample(1, [&] {
    if (cluster.put(value).get()[kObjectBytes - 1] != value[0])
      throw corral::Error("the object has changed");
  });
}

void copy(std::size_t size_bytes) {
  const std::vector from(size_bytes, std::byte{7});
  std::vector<std::byte> to(size_bytes);
  void* (*const volatile opaque_memcpy)(void*, const void*, std::size_t) = std::memcpy;
  sample(1, [&] { opaque_memcpy(to.data(), from.data(), size_bytes); });
}

void spawn_call_and_stop(int count) {
  sample(
      1,
      [&] {
        const corral::Cluster cluster({.simulate = 1});
        std::vector<corral::Handle<Echo>> actors;
        std::vector<corral::Future<int>> answers;
        for (int i = 0; i < count; ++i)
          answers.push_back(actors.emplace_back(cluster.spawn<Echo>()).call<&Echo::echo>(i));
        corral::gather(answers);
      },
      /*samples=*/5);
}

}  // namespace

int main(int argc, char** argv) {
  corral::init(corral::Registry().actor<Echo>());
  const std::map<std::string, std::function<void()>> measurements{
      {"round_trip", [] { calls(2000, 1); }},
      {"bare_round_trip", [] { bare_calls(2000, 1); }},
      {"pipelined", [] { calls(100'000, kWindow); }},
      {"bare_pipelined", [] { bare_calls(100'000, kWindow); }},
      {"put_get", put_and_get},
      {"copy_100", [] { copy(kObjectBytes); }},
      {"copy_90", [] { copy(90'000'000); }},
      {"actors_30", [] { spawn_call_and_stop(30); }},
      {"actors_300", [] { spawn_call_and_stop(300); }}};
  if (argc != 2 || !measurements.contains(argv[1])) {
    fmt::print(stderr, "This program is for scripts/bench to run.\n");
    return 2;
  }
  measurements.at(argv[1])();
}
