#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "actors/driver.h"
#include "actors/head/agents.h"
#include "actors/head/buffers.h"
#include "actors/head/promises.h"
#include "actors/head/supervisor.h"
#include "actors/node/node.h"
#include "actors/node/peer_listener.h"

namespace corral::detail {

struct HeadOptions {
  std::variant<Topology, AgentOptions> nodes;  ///< This machine, or those of an allocation.
  ClusterOptions cluster;
  std::optional<Topology> whole_node;  ///< This machine, with the GPUs that --devices left out.
};

/// The cluster's control plane, on a thread of its own in the driver. Every peer, the driver's
/// other threads included, reaches it through one socket, its own or an agent's, so its state needs
/// no lock. Calls pass through it only between machines.
class Head {
 public:
  explicit Head(const HeadOptions& options);
  Head(const Head&) = delete;
  Head& operator=(const Head&) = delete;

  /// Stops every group, and returns when all of their processes are gone.
  ~Head();

  const std::filesystem::path& folder() const { return listener_.folder(); }
  std::filesystem::path socket_path() const { return head_socket_in(folder()); }

  // Any thread may ask these.
  Nodes nodes() const { return topologies_of(nodes_); }
  std::filesystem::path transit_folder() const { return agents_ ? agents_->transit_folder() : ""; }
  JobEvents job_events() const;
  ClusterHealth health() const;

 private:
  void run();
  void accept(Channel channel);
  void on_request(PeerId peer, const std::string* bytes);
  std::optional<AnswerBody> serve(PeerId peer, const Request& request);
  void drop(PeerId peer);
  void send(PeerId peer, const FromHead& message, std::vector<Fd> fds = {});
  void send_to_node(std::size_t node, const NodeCommand& command);

  void on_node(std::size_t node, const NodeEvent& event);
  void on_agent(std::size_t node, const FromAgent& message);
  void on_node_lost(std::size_t node, const std::string& cause);

  EventLoop loop_;
  std::unique_ptr<Node> own_node_;  ///< If there are no agents.
  std::optional<Topology> whole_node_;
  PeerListener listener_;
  std::unique_ptr<Agents> agents_;
  const std::vector<NodeInfo> nodes_;
  std::pair<Channel, Channel> stop_signal_ = Channel::pair();
  std::optional<EventLoop::Watch> awaiting_stop_;
  std::map<PeerId, std::unique_ptr<Connection>> peers_;  ///< Null for those behind an agent.
  PeerId last_peer_ = RefCounts::kHead;
  RefCounts refs_;
  Buffers buffers_;
  Promises promises_;
  Supervisor supervisor_;
  mutable std::mutex mutex_;  ///< Guards the next two.
  JobEvents job_events_;
  ClusterHealth health_;
  std::thread thread_;
};

}  // namespace corral::detail
