#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "actors/protocol/messages.h"
#include "actors/protocol/node_messages.h"

/// What the head and an agent say to each other.
///
/// They meet through srun. The agent makes a key pair, and prints the public half after kGreeting.
/// The head lets that key in, and sends an Invitation down the agent's stdin: its size, a newline
/// and its bytes. So no secret key ever leaves the process that made it. All the rest goes over the
/// NodeConnection, until the end of its stdin tells the agent to leave.

namespace corral::detail {

inline constexpr std::string_view kGreeting = "corral agent: ";

/// How an agent is to set its node up.
struct AgentSetup {
  std::optional<Topology> simulated;  ///< In place of what it would discover.
  std::optional<std::string> devices;
  std::uint64_t busy_bytes = 0;
  std::optional<std::uint64_t> store_bytes;
};

struct Invitation {
  int port = 0;
  std::string server_key;
  Seconds timeout{};
  std::size_t node = 0;
  std::filesystem::path transit;  ///< A folder that it must be able to write, unless it is empty.
  AgentSetup setup;
};

namespace to_agent {
struct ToPeer {
  PeerId peer = 0;
  FromHead message;
};
/// An answer that needs the descriptor of one of the node's buffers.
struct WithBuffer {
  PeerId peer = 0;
  Answer answer;
  RefId buffer = 0;
  std::optional<std::uint64_t> new_bytes;  ///< If set, the buffer is to be made first.
  std::filesystem::path spill_folder;      ///< Where it is made if the store is full.
};
struct Export {
  RefId buffer = 0;
  std::filesystem::path file;
};
struct WriteFiles {
  std::uint64_t number = 0;  ///< Comes back with the result.
  request::WriteFiles request;
};
struct Free {
  RefId buffer = 0;
};
}  // namespace to_agent

using ToAgent = std::variant<NodeCommand, to_agent::ToPeer, to_agent::WithBuffer, to_agent::Export,
                             to_agent::Free, to_agent::WriteFiles>;

namespace from_agent {
struct FromPeer {
  PeerId peer = 0;
  std::optional<std::string> request;  ///< Nothing once the peer has left.
};
struct Exported {
  RefId buffer = 0;
  std::string error;
};
struct FilesWritten {
  std::uint64_t number = 0;
  AnswerBody result;
};
/// The batch system has signalled that the job is about to end.
struct Warned {};
}  // namespace from_agent

using FromAgent = std::variant<NodeEvent, from_agent::FromPeer, from_agent::Exported,
                               from_agent::Warned, from_agent::FilesWritten>;

/// An agent's first message: its node, or why it cannot serve.
using Introduction = std::variant<NodeInfo, answer::Refused>;

}  // namespace corral::detail
