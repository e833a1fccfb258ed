// NCCL. Each communicator has a thread that runs its collectives in the order of their streams.

#include <atomic>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <thread>
#include <utility>

#include <cuda_runtime_api.h>

#include "model/counts.h"
#include "model/devices.h"
#include "model/exchange.h"
#include "model/log.h"
#include "model/memory.h"
#include "model/timeline.h"

using namespace stand_in;

namespace {

std::array<char, 256> last_error_text{};
thread_local int group_depth = 0;

ncclResult_t refuse(ncclResult_t result, const std::string& reason) {
  std::snprintf(last_error_text.data(), last_error_text.size(), "%s", reason.c_str());
  return result;
}

ncclResult_t misuse(const std::string& what) {
  report("MISUSE", what);
  return refuse(ncclInvalidUsage, what);
}

}  // namespace

/// It is never freed, so that a use after its end can be reported.
struct ncclComm {
  int rank;
  int ranks;
  int ordinal;
  bool blocking;
  std::unique_ptr<Exchange> exchange;
  std::atomic<ncclResult_t> state = ncclInProgress;
  std::atomic<bool> ended = false;
  std::atomic<int> callers = 0;  ///< The threads that are inside a call on it.

  /// As if it had yet to connect, a non-blocking communicator puts its first collective on the
  /// stream only when its state is next asked for.
  bool has_connected = false;
  std::function<void()> deferred{};

  std::mutex mutex{};
  std::condition_variable changed{};
  std::deque<std::function<void()>> jobs{};
  std::thread thread{};

  void post(std::function<void()> job) {
    const std::scoped_lock lock(mutex);
    jobs.push_back(std::move(job));
    changed.notify_all();
  }

  void work() {
    std::unique_lock lock(mutex);
    while (changed.wait(lock, [&] { return !jobs.empty() || ended; }), !jobs.empty()) {
      const std::function<void()> job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      job();
      lock.lock();
    }
  }

  /// Lets the thread finish what has been posted.
  void end() {
    ended = true;
    post([] {});
    thread.join();
    exchange.reset();
  }
};

namespace {

/// Runs the body of a call on a communicator.
template <class Body>
ncclResult_t call_on(ncclComm_t comm, const char* name, const Body& body) {
  if (comm == nullptr) return refuse(ncclInvalidArgument, text(name, " : comm argument is NULL"));
  if (comm->ended) return misuse(text(name, " on a communicator that has been freed"));
  ++comm->callers;
  const ncclResult_t result = body();
  --comm->callers;
  return result;
}

void put_on_stream(ncclComm_t comm, const Collective& call, const void* from, void* to,
                   cudaStream_t stream) {
  count(Counter::collectives);
  Timeline& timeline = Timeline::get();
  const int before = std::exchange(current_ordinal(), comm->ordinal);
  const Timeline::Background& operation = timeline.begin_background(stream);
  timeline.access(stream, {from, call.bytes_read(comm->rank, comm->ranks), false, call.name()});
  timeline.access(stream, {to, call.bytes_written(comm->rank, comm->ranks), true, call.name()});
  current_ordinal() = before;
  comm->post([=, &timeline, &operation] {
    timeline.await_turn(operation);
    if (!comm->exchange->run(call, host_address(from), host_address(to))) {
      comm->state = ncclInvalidUsage;
      comm->exchange->abort();
    }
    timeline.end_background(operation);
  });
}

ncclResult_t enqueue(ncclComm_t comm, const Collective& call, const void* from, void* to,
                     cudaStream_t stream) {
  return call_on(comm, call.name(), [&] {
    if (comm->state == ncclInProgress)
      return misuse(text(call.name(), " while an earlier call is still in progress"));
    if (!call.is_played())
      return static_cast<ncclResult_t>(not_played("this type or reduction", ncclInvalidArgument));
    if (call.root < 0 || call.root >= comm->ranks)
      return refuse(ncclInvalidArgument, text(call.name(), " : invalid root"));
    if (gpu_at(comm->ordinal).is_lost()) return refuse(ncclUnhandledCudaError, "Cuda failure");
    if (call.count == 0) return ncclSuccess;
    const auto is_own = [&](const void* buffer, std::size_t bytes) {
      return bytes == 0 || (ordinal_of(buffer) == comm->ordinal && is_allocated(buffer, bytes));
    };
    if (!is_own(from, call.bytes_read(comm->rank, comm->ranks)) ||
        !is_own(to, call.bytes_written(comm->rank, comm->ranks)) ||
        (!is_default(stream) && stream->ordinal != comm->ordinal))
      return misuse(text(call.name(), " with a buffer or a stream that is not its GPU's"));
    // The real one goes to its GPU and back by cudaSetDevice, which opens a context where it was.
    cudaSetDevice(current_ordinal());
    if (comm->blocking || group_depth > 0 || std::exchange(comm->has_connected, true)) {
      put_on_stream(comm, call, from, to, stream);
      return ncclSuccess;
    }
    comm->deferred = [=] { put_on_stream(comm, call, from, to, stream); };
    return comm->state = ncclInProgress;
  });
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  Exchange::create().copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (rank < 0 || rank >= ranks || ranks > Exchange::kMostRanks)
    return refuse(ncclInvalidArgument, "invalid rank");
  if (cudaFree(nullptr) != cudaSuccess) return refuse(ncclUnhandledCudaError, "Cuda failure");
  auto* const comm =
      new ncclComm{rank, ranks, current_ordinal(), config == nullptr || config->blocking != 0,
                   std::make_unique<Exchange>(id.internal, rank, ranks)};
  const int gpu = gpu_at(comm->ordinal).number;
  note("nccl", text(comm->blocking ? "blocking" : "non-blocking", " rank ", rank, " of ", ranks,
                    " on GPU ", gpu));
  const auto join = [comm, gpu, host = variable("NCCL_HOSTID").value_or("")] {
    const std::optional<std::string> refusal = comm->exchange->join(gpu, host);
    comm->state = refusal ? refuse(ncclInvalidUsage, *refusal) : ncclSuccess;
  };
  comm->thread = std::thread(&ncclComm::work, comm);
  *made = comm;
  if (comm->blocking) {
    join();
    return comm->state;
  }
  comm->post(join);
  return ncclInProgress;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int ranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(made, ranks, id, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  return call_on(comm, "ncclCommGetAsyncError", [&] {
    if (const std::function<void()> put = std::exchange(comm->deferred, nullptr)) {
      comm->state = ncclSuccess;
      put();
    }
    *state = comm->state;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return call_on(comm, "ncclCommFinalize", [] { return ncclSuccess; });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return call_on(comm, "ncclCommDestroy", [&] {
    comm->end();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm == nullptr) return ncclSuccess;
  return call_on(comm, "ncclCommAbort", [&] {
    if (comm->callers > 1) misuse("ncclCommAbort while another thread is inside an NCCL call");
    comm->exchange->abort();
    comm->end();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* ranks) {
  *ranks = comm->ranks;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return enqueue(comm, {Collective::Kind::all_reduce, count, type, reduction}, from, to, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream) {
  return enqueue(comm, {Collective::Kind::reduce, count, type, reduction, root}, from, to, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return enqueue(comm, {Collective::Kind::broadcast, count, type, ncclSum, root}, from, to, stream);
}

ncclResult_t ncclBcast(void* buffer, std::size_t count, ncclDataType_t type, int root,
                       ncclComm_t comm, cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return enqueue(comm, {Collective::Kind::all_gather, count, type}, from, to, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return enqueue(comm, {Collective::Kind::reduce_scatter, count, type, reduction}, from, to,
                 stream);
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  --group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t) { return last_error_text.data(); }

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kWords{"no error",
                              "unhandled cuda error",
                              "unhandled system error",
                              "internal error",
                              "invalid argument",
                              "invalid usage",
                              "remote process exited or there was a network error",
                              "NCCL operation in progress"};
  return kWords.at(result);
}
