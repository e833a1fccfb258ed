#pragma once

#include <map>
#include <memory>
#include <thread>

#include "corral/actors/head/buffer_pool.h"
#include "corral/actors/head/supervisor.h"
#include "corral/runtime/files.h"

namespace corral::detail {

struct HeadOptions {
  std::uint64_t busy_bytes = 0;
  std::uint64_t store_bytes = 0;
};

/// The cluster's control plane, on a thread of its own in the driver. Every peer, the driver's
/// other threads included, reaches it through one socket, so its state needs no lock. Calls between
/// actors never pass through it.
class Head {
 public:
  Head(const Topology& topology, const HeadOptions& options);
  Head(const Head&) = delete;
  Head& operator=(const Head&) = delete;

  /// Stops every group, and returns when all of their processes are gone.
  ~Head();

  const std::filesystem::path& folder() const { return folder_.path(); }
  std::filesystem::path socket_path() const { return folder() / "head"; }

 private:
  void accept();
  void on_packet(PeerId peer, const std::optional<Packet>& packet);
  AnswerBody serve(PeerId peer, const RequestBody& body, std::vector<Fd>& fds);
  RefId allocate(PeerId peer, std::uint64_t size_bytes, std::vector<Fd>& fds);
  void send(PeerId peer, const FromHead& message, std::vector<Fd> fds = {});
  void drop_idle_spares();

  PrivateFolder folder_;
  EventLoop loop_;
  Listener listener_;
  EventLoop::Watch accepting_;
  std::pair<Channel, Channel> stop_signal_ = Channel::pair();
  std::optional<EventLoop::Watch> awaiting_stop_;
  std::map<PeerId, std::unique_ptr<Connection>> peers_;
  PeerId last_peer_ = RefCounts::kHead;
  BufferPool buffers_;
  RefCounts refs_;
  Supervisor supervisor_;
  std::thread thread_;
};

}  // namespace corral::detail
