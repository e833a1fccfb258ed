#include "actors/peer/head_link.h"

#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/error_stream.h"

namespace corral::detail {
namespace {

constexpr const char* kClosed =
    "the cluster has shut down; keep the Cluster alive while its handles and objects are in use";

}  // namespace

void HeadLink::start(Handlers handlers) {
  thread_ = std::thread([this, handlers = std::move(handlers)] {
    std::string failure;
    try {
      receive(handlers);
    } catch (...) {
      failure = current_exception_message();
      queue_for_stderr("corral: this process leaves its cluster: " + failure + "\n");
    }
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
      failure_ = failure;
      for (auto& entry : std::exchange(awaited_, {}))
        entry.second.set_value({answer::Refused{.message = kClosed}, std::vector<Fd>()});
    }
    channel_.shut_down();
    handlers.on_closed();
  });
}

void HeadLink::close() {
  channel_.shut_down();
  if (thread_.joinable()) thread_.join();
}

std::string HeadLink::failure() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void HeadLink::tell(RequestBody body) const { channel_.send(encode(Request{0, std::move(body)})); }

AnswerBody HeadLink::exchange(RequestBody body, Fd* fd) {
  Request request{.body = std::move(body)};
  std::future<Delivery> delivery;
  {
    const std::scoped_lock lock(mutex_);
    if (closed_) throw Error(kClosed);
    request.request_id = ++last_request_id_;
    delivery = awaited_[request.request_id].get_future();
  }
  channel_.send(encode(request));
  auto [reply, fds] = delivery.get();
  if (const auto* refused = std::get_if<answer::Refused>(&reply)) rethrow(*refused);
  if (fd != nullptr && !fds.empty()) *fd = std::move(fds[0]);
  return std::move(reply);
}

void HeadLink::receive(const Handlers& handlers) {
  constexpr Seconds kTickPeriod{0.25};
  for (TimePoint next_tick = deadline_after(kTickPeriod);;) {
    if (Clock::now() >= next_tick) {
      handlers.on_tick();
      next_tick = deadline_after(kTickPeriod);
    }
    if (!channel_.fd().wait_readable(next_tick)) continue;
    std::optional<Packet> packet = channel_.receive();
    if (!packet) return;
    auto message = decode<FromHead>(packet->bytes);
    if (auto* reply = std::get_if<Answer>(&message)) {
      const std::scoped_lock lock(mutex_);
      awaited_.extract(reply->request_id)
          .mapped()
          .set_value({std::move(reply->body), std::move(packet->fds)});
    } else {
      handlers.on_notice(std::get<Notice>(message));
    }
  }
}

}  // namespace corral::detail
