#include "model/exchange.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include "model/log.h"

namespace stand_in {
namespace {

using Kind = Collective::Kind;

constexpr std::size_t kChunkBytes = std::size_t{1} << 20U;
using Chunk = std::array<std::byte, kChunkBytes>;

/// Calls `use` with a value of the type that is stored, and one of the type that sums are made in.
template <class Use>
void with_type(ncclDataType_t type, const Use& use) {
  if (type == ncclInt8) use(std::int8_t{}, std::int8_t{});
  if (type == ncclUint8) use(std::uint8_t{}, std::uint8_t{});
  if (type == ncclInt32) use(std::int32_t{}, std::int32_t{});
  if (type == ncclUint32) use(std::uint32_t{}, std::uint32_t{});
  if (type == ncclInt64) use(std::int64_t{}, std::int64_t{});
  if (type == ncclUint64) use(std::uint64_t{}, std::uint64_t{});
  if (type == ncclFloat16) use(c10::Half{}, float{});
  if (type == ncclBfloat16) use(c10::BFloat16{}, float{});
  if (type == ncclFloat32) use(float{}, float{});
  if (type == ncclFloat64) use(double{}, double{});
}

/// Of one rank's `count` elements. 0 for a type that is not played.
std::size_t bytes_of(const Collective& call) {
  std::size_t bytes = 0;
  with_type(call.type, [&](auto stored, auto) { bytes = call.count * sizeof stored; });
  return bytes;
}

template <class T>
T combined(ncclRedOp_t reduction, T first, T second) {
  if (reduction == ncclMax) return std::max(first, second);
  if (reduction == ncclMin) return std::min(first, second);
  return static_cast<T>(reduction == ncclProd ? first * second : first + second);
}

template <class Stored, class Wide>
void reduce(ncclRedOp_t reduction, std::span<const Chunk> chunks, std::span<Stored> result) {
  for (std::size_t i = 0; i < result.size(); ++i) {
    const auto value_in = [&](const Chunk& chunk) -> Wide {
      return reinterpret_cast<const Stored*>(chunk.data())[i];
    };
    Wide total = value_in(chunks[0]);
    for (const Chunk& chunk : chunks.subspan(1))
      total = combined(reduction, total, value_in(chunk));
    if (reduction == ncclAvg) total /= static_cast<Wide>(chunks.size());
    result[i] = static_cast<Stored>(total);
  }
}

}  // namespace

const char* Collective::name() const {
  constexpr std::array kNames{"ncclAllReduce", "ncclReduce", "ncclBroadcast", "ncclAllGather",
                              "ncclReduceScatter"};
  return kNames.at(static_cast<std::size_t>(kind));
}

bool Collective::is_played() const { return reduction < ncclNumOps && type <= ncclBfloat16; }

std::size_t Collective::bytes_read(int rank, int ranks) const {
  if (kind == Kind::broadcast && rank != root) return 0;
  return bytes_of(*this) * (kind == Kind::reduce_scatter ? ranks : 1);
}

std::size_t Collective::bytes_written(int rank, int ranks) const {
  if (kind == Kind::reduce && rank != root) return 0;
  return bytes_of(*this) * (kind == Kind::all_gather ? ranks : 1);
}

struct Exchange::Shared {
  struct Rank {
    int gpu;
    std::array<char, 64> host;
    Collective call;
  };

  std::atomic<std::uint32_t> arrivals;
  std::array<Rank, kMostRanks> ranks;
  alignas(64) std::array<Chunk, kMostRanks> chunks;
};

std::string Exchange::create() {
  const int file = ::memfd_create("stand-in-nccl", MFD_CLOEXEC);
  if (::ftruncate(file, sizeof(Shared)) != 0) return "";
  return text("/proc/", ::getpid(), "/fd/", file);
}

Exchange::Exchange(const std::string& path, int rank, int ranks) : rank_(rank), ranks_(ranks) {
  const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  void* memory = ::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory != MAP_FAILED) shared_ = static_cast<Shared*>(memory);
  ::close(file);
}

Exchange::~Exchange() {
  if (shared_ != nullptr) ::munmap(shared_, sizeof(Shared));
}

std::optional<std::string> Exchange::join(int gpu, const std::string& host) {
  if (shared_ == nullptr) return "the process that made the unique id has gone";
  Shared::Rank& own = shared_->ranks.at(rank_);
  own.gpu = gpu;
  host.copy(own.host.data(), own.host.size() - 1);
  if (!meet()) return "it was aborted";
  const std::span ranks = std::span(shared_->ranks).first(ranks_);
  for (std::size_t a = 0; a < ranks.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      if (ranks[a].gpu == ranks[b].gpu && ranks[a].host == ranks[b].host)
        return text("Duplicate GPU detected : rank ", b, " and rank ", a, " both on GPU ", gpu);
    }
  }
  return std::nullopt;
}

bool Exchange::run(const Collective& call, const std::byte* from, std::byte* to) {
  if (aborted_) return true;
  shared_->ranks.at(rank_).call = call;
  const std::size_t bytes = bytes_of(call);
  const int parts = call.kind == Kind::reduce_scatter ? ranks_ : 1;
  for (int part = 0; part < parts; ++part) {
    for (std::size_t done = 0; done < bytes; done += kChunkBytes) {
      const std::size_t now = std::min(bytes - done, kChunkBytes);
      if (call.bytes_read(rank_, ranks_) > 0)
        std::memcpy(shared_->chunks.at(rank_).data(), from + (part * bytes) + done, now);
      if (!meet()) return true;
      if (!calls_agree(call)) return false;
      receive(call, part, to + done, now);
      if (!meet()) return true;
    }
  }
  return true;
}

/// Waits until all ranks have come as often as this one. False if it is aborted.
bool Exchange::meet() {
  const std::uint32_t goal = ++meetings_ * ranks_;
  std::atomic<std::uint32_t>& arrivals = shared_->arrivals;
  if (++arrivals == goal) ::syscall(SYS_futex, &arrivals, FUTEX_WAKE, kMostRanks);
  for (std::uint32_t seen = arrivals; seen < goal && !aborted_; seen = arrivals) {
    const timespec until_looking_for_an_abort{.tv_nsec = 20'000'000};
    ::syscall(SYS_futex, &arrivals, FUTEX_WAIT, seen, &until_looking_for_an_abort);
  }
  return !aborted_;
}

bool Exchange::calls_agree(const Collective& call) const {
  for (int rank = 0; rank < ranks_; ++rank) {
    const Collective& theirs = shared_->ranks.at(rank).call;
    if (theirs == call) continue;
    report("MISUSE", text("rank ", rank_, " is in ", call.name(), " of ", call.count, ", and rank ",
                          rank, " in ", theirs.name(), " of ", theirs.count));
    return false;
  }
  return true;
}

void Exchange::receive(const Collective& call, int part, std::byte* to, std::size_t bytes) const {
  const std::span<const Chunk> chunks = std::span(shared_->chunks).first(ranks_);
  if (call.kind == Kind::broadcast) {
    std::memcpy(to, chunks[call.root].data(), bytes);
  } else if (call.kind == Kind::all_gather) {
    for (int rank = 0; rank < ranks_; ++rank)
      std::memcpy(to + (rank * bytes_of(call)), chunks[rank].data(), bytes);
  } else if (call.kind == Kind::all_reduce ||
             rank_ == (call.kind == Kind::reduce ? call.root : part)) {
    with_type(call.type, [&]<class Stored, class Wide>(Stored, Wide) {
      reduce<Stored, Wide>(call.reduction, chunks,
                           {reinterpret_cast<Stored*>(to), bytes / sizeof(Stored)});
    });
  }
}

}  // namespace stand_in
