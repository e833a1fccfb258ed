#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "actors/head/agents.h"
#include "actors/head/ref_counts.h"
#include "actors/node/buffer_pool.h"

namespace corral::detail {

/// Gets each buffer to the peers that ask for it. A buffer lives in the memory of the machine that
/// made it. For any other machine it is written, once, to a file in the shared folder, which
/// readers there map. From then on it outlives its node.
class Buffers {
 public:
  /// Whom to answer. Each request that has one is answered here, or throws.
  struct Requester {
    PeerId peer = 0;
    std::uint64_t request_id = 0;
  };
  using Send = std::function<void(PeerId, const Answer&, std::vector<Fd>)>;

  /// `agents` may be null.
  Buffers(EventLoop& loop, std::optional<std::uint64_t> cap_bytes, RefCounts& refs, Agents* agents,
          Send send, std::function<void()> on_spill);

  /// As request::SpillTo. The other nodes spill into the folder that they share.
  void spill_to(std::filesystem::path folder) { spill_folder_ = std::move(folder); }

  void allocate(Requester requester, std::uint64_t size_bytes);
  void open(Requester requester, RefId id);
  void write_files(Requester requester, const request::WriteFiles& request);

  /// Throws ObjectLost if it went with its node.
  void require_readable(RefId id) const;

  /// Does nothing if there is no such buffer.
  void free(RefId id);

  void on_exported(RefId id, const std::string& error);
  void on_files_written(const from_agent::FilesWritten& written);
  void on_peer_left(PeerId peer);
  void on_node_lost(std::size_t node, const std::string& cause);

 private:
  struct Entry {
    enum class Copy : std::uint8_t { none, writing, written };

    std::optional<std::size_t> home;  ///< Its agent. Nothing for the driver's machine.
    std::uint64_t size_bytes = 0;
    Copy copy = Copy::none;
    std::string loss;
  };

  struct Write {
    Requester requester;
    std::size_t node = 0;
  };

  Answer opened(Requester requester, RefId id, std::filesystem::path file = {});
  void answer_with_descriptor(Requester requester, const Answer& answer, RefId id,
                              std::optional<std::uint64_t> new_bytes = std::nullopt);
  void answer_waiters(RefId id, const std::optional<answer::Refused>& refusal);

  BufferPool pool_;
  RefCounts& refs_;
  Agents* agents_;
  Send send_;
  std::filesystem::path spill_folder_;
  std::unordered_map<RefId, Entry> entries_;
  std::multimap<RefId, Requester> waiters_;
  std::map<std::uint64_t, Write> writes_;  ///< By number.
  std::uint64_t last_write_ = 0;
};

}  // namespace corral::detail
