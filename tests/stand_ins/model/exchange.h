#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <nccl.h>

namespace stand_in {

/// One NCCL call. Every rank must make the same one.
struct Collective {
  enum class Kind : std::uint8_t { all_reduce, reduce, broadcast, all_gather, reduce_scatter };

  Kind kind;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int root = 0;

  const char* name() const;
  bool is_played() const;

  /// The bytes that `rank` reads from its send buffer, and writes to its receive buffer.
  std::size_t bytes_read(int rank, int ranks) const;
  std::size_t bytes_written(int rank, int ranks) const;

  bool operator==(const Collective&) const = default;
};

/// Moves the data of one communicator between processes, through a memfd. Sums are in rank order.
/// Like NCCL over NVLink, it waits for ever for a rank that is gone, unless it is aborted.
class Exchange {
 public:
  static constexpr int kMostRanks = 64;

  /// Makes the shared memory, and gives the path by which every rank opens it.
  static std::string create();

  Exchange(const std::string& path, int rank, int ranks);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  /// Waits for all ranks. Gives the reason if they cannot form a communicator.
  std::optional<std::string> join(int gpu, const std::string& host);

  /// False if the ranks' calls differ, which it reports as a MISUSE.
  bool run(const Collective& call, const std::byte* from, std::byte* to);

  /// Ends every wait, now and later. Any thread may call it.
  void abort() { aborted_ = true; }

 private:
  struct Shared;

  bool meet();
  bool calls_agree(const Collective& call) const;
  void receive(const Collective& call, int part, std::byte* to, std::size_t bytes) const;

  Shared* shared_ = nullptr;
  int rank_;
  int ranks_;
  std::uint32_t meetings_ = 0;
  std::atomic<bool> aborted_ = false;
};

}  // namespace stand_in
