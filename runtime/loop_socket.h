#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>
#include <vector>

#include <zmq.hpp>

#include "runtime/event_loop.h"

namespace corral::detail {

/// A ZeroMQ socket that an EventLoop serves. The loop must not run once it is destroyed.
class LoopSocket {
 public:
  using Parts = std::vector<zmq::message_t>;

  LoopSocket(EventLoop& loop, zmq::context_t& context, zmq::socket_type type,
             std::function<void(Parts&)> deliver);

  zmq::socket_t* operator->() { return &socket_; }

  /// False if there is nobody to take it.
  bool send(std::initializer_list<std::string_view> parts);

  /// Delivers all that has come.
  void read();

 private:
  void read_soon();

  EventLoop& loop_;
  zmq::socket_t socket_;
  std::function<void(Parts&)> deliver_;
  EventLoop::Watch watch_;
  bool will_read_ = false;
};

}  // namespace corral::detail
