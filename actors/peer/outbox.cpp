#include "actors/peer/outbox.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "corral/reader.h"

namespace corral::detail {
namespace {

/// In the machine's own byte order, since frames never leave it.
using MessageSize = std::uint32_t;

}  // namespace

void append_message(std::string& frame, std::string_view message) {
  const auto size = std::bit_cast<std::array<char, sizeof(MessageSize)>>(
      static_cast<MessageSize>(message.size()));
  frame.append(size.data(), size.size()).append(message);
}

std::string_view take_message(std::string_view& frame) {
  MessageSize size = 0;
  if (frame.size() >= sizeof size) std::memcpy(&size, frame.data(), sizeof size);
  if (frame.size() < sizeof size + size) throw DecodeError("a message is cut short");
  const std::string_view message = frame.substr(sizeof size, size);
  frame.remove_prefix(sizeof size + size);
  return message;
}

void Outbox::send(SocketSet::Id socket, const std::string& receiver, std::string_view message) {
  // A larger frame would save nothing more, and would leave the receiver idle for longer.
  constexpr std::size_t kFullFrameBytes = 4096;
  const auto [entry, is_first] = frames_.try_emplace({socket, receiver});
  auto& [destination, frame] = *entry;
  append_message(frame, message);
  if (is_first || frame.size() >= kFullFrameBytes) {
    transmit(destination, frame);
  } else {
    has_queued_ = true;
  }
}

void Outbox::flush() {
  if (!std::exchange(has_queued_, false)) return;
  for (auto& [destination, frame] : frames_) {
    if (!frame.empty()) transmit(destination, frame);
  }
}

void Outbox::end_burst() {
  flush();
  frames_.clear();
}

void Outbox::transmit(const Destination& destination, std::string& frame) {
  sockets_.send(destination.first, destination.second, frame);
  frame.clear();
}

}  // namespace corral::detail
