#pragma once

#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "actors/protocol/messages.h"
#include "runtime/channel.h"

namespace corral::detail {

/// A peer's connection to the head. Any thread may use it. A thread of its own receives, so notices
/// are acted on even while the peer is busy with a long call.
class HeadLink {
 public:
  /// These run on the link's thread, and so must not `ask`.
  struct Handlers {
    std::function<void(const Notice&)> on_notice;
    std::function<void()> on_tick;  ///< A few times a second.
    std::function<void()> on_closed;
  };

  explicit HeadLink(const std::filesystem::path& socket) : channel_(Channel::connect(socket)) {}
  HeadLink(const HeadLink&) = delete;
  HeadLink& operator=(const HeadLink&) = delete;
  ~HeadLink() { close(); }

  void start(Handlers handlers);
  void close();

  /// Waits for the answer, and throws what the head threw. `fd` gets any descriptor that comes.
  template <class Expected>
  Expected ask(RequestBody body, Fd* fd = nullptr) {
    return std::get<Expected>(exchange(std::move(body), fd));
  }

  /// As `ask`, for a request that has more than one kind of answer.
  AnswerBody exchange(RequestBody body, Fd* fd = nullptr);

  /// What has been thrown on the link's thread, if anything. That closes the link.
  std::string failure();

  /// Does nothing once the link has closed.
  void tell(RequestBody body) const;

 private:
  using Delivery = std::pair<AnswerBody, std::vector<Fd>>;

  void receive(const Handlers& handlers);

  Channel channel_;
  std::mutex mutex_;
  std::uint64_t last_request_id_ = 0;
  std::map<std::uint64_t, std::promise<Delivery>> awaited_;
  bool closed_ = false;
  std::string failure_;
  std::thread thread_;
};

}  // namespace corral::detail
