#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "actors/job.h"
#include "actors/protocol/agent_messages.h"
#include "runtime/files.h"
#include "runtime/node_connection.h"

namespace corral::detail {

struct AgentOptions {
  Allocation allocation;
  AgentSetup setup;

  /// A folder that all nodes must share. Without it, no buffer can leave its node.
  std::filesystem::path shared;
};

/// The head's side of its agents: a process that starts each, and the NodeConnection that each
/// makes.
class Agents {
 public:
  struct Handlers {
    std::function<void(std::size_t node, const FromAgent&)> on_message;

    /// Nothing is heard of the node afterwards.
    std::function<void(std::size_t node, const std::string& cause)> on_lost;
  };

  /// Runs the loop until every agent has introduced its node. Throws what one of them could not do.
  Agents(EventLoop& loop, const AgentOptions& options);
  Agents(const Agents&) = delete;
  Agents& operator=(const Agents&) = delete;

  /// Tells all agents to leave, and waits until they have.
  ~Agents();

  /// What has happened since construction is handled when the loop next runs.
  void start(Handlers handlers);

  std::vector<NodeInfo> node_infos() const;
  void send(std::size_t node, const ToAgent& message);

  /// Where a buffer lies while other nodes read it.
  std::filesystem::path transit_file(RefId buffer) const;

  /// Empty if there is no shared folder.
  std::filesystem::path transit_folder() const { return transit_ ? transit_->location() : ""; }

  /// Removes what killed drivers have left in this shared folder.
  static void remove_transit(const std::filesystem::path& shared,
                             const std::filesystem::path& spared);

 private:
  class Process;

  void invite(std::size_t node, const std::string& key);
  void on_message(std::size_t node, std::string_view bytes);
  void mark_lost(std::size_t node, const std::string& cause);
  void await_introductions();
  std::string names_of_absent() const;
  void when_started(std::function<void()> handle);

  EventLoop& loop_;
  Allocation allocation_;
  AgentSetup setup_;
  Seconds timeout_;
  std::optional<PrivateFolder> transit_;
  NodeServer server_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::optional<Handlers> handlers_;
  std::deque<std::function<void()>> deferred_;
};

}  // namespace corral::detail
