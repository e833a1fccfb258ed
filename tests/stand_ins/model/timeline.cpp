#include "model/timeline.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <ranges>

#include "model/counts.h"
#include "model/devices.h"
#include "model/log.h"
#include "model/memory.h"

namespace stand_in {
namespace {

constexpr std::size_t kMostAccessesKept = 8192;
constexpr int kMostRacesReported = 10;

thread_local VectorClock thread_knows;

double clock_s() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool overlap(const void* first, std::size_t first_bytes, const void* second,
             std::size_t second_bytes) {
  const auto a = reinterpret_cast<std::uintptr_t>(first);
  const auto b = reinterpret_cast<std::uintptr_t>(second);
  return a < b + second_bytes && b < a + first_bytes;
}

std::string describe(const Access& access, int slot) {
  return text(access.operation, access.writes ? " writes " : " reads ", access.bytes,
              " bytes on stream ", slot);
}

}  // namespace

void VectorClock::join(const VectorClock& other) {
  ready_at_s = std::max(ready_at_s, other.ready_at_s);
  for (std::size_t slot = 0; slot < kMostStreams; ++slot)
    ticks[slot] = std::max(ticks[slot], other.ticks[slot]);
}

int ordinal_of(cudaStream_t stream) {
  return is_default(stream) ? current_ordinal() : stream->ordinal;
}

Timeline& Timeline::get() {
  static auto* const timeline = new Timeline();
  return *timeline;
}

void Timeline::begin(cudaStream_t stream, double takes_s) {
  Lock lock(mutex_);
  double& ready_at_s = begin(lock, stream).clock.ready_at_s;
  if (takes_s > 0) ready_at_s = std::max(ready_at_s, now_s()) + takes_s;
}

void Timeline::access(cudaStream_t stream, const Access& access) {
  const Lock lock(mutex_);
  add_access(resolve(stream), access);
}

void Timeline::copy(cudaStream_t stream, void* to, const void* from, std::size_t bytes) {
  Lock lock(mutex_);
  CUstream_st& own = begin(lock, stream);
  add_access(own, {from, bytes, false, "a copy"});
  add_access(own, {to, bytes, true, "a copy"});
  const bool is_download = ordinal_of(from).has_value();
  if (is_download == ordinal_of(to).has_value()) {
    std::memmove(host_address(to), host_address(from), bytes);
    return;
  }
  std::byte* const host = host_address(is_download ? to : from);
  if (!is_download) count(Counter::uploaded_bytes, bytes);
  if (!is_allocated(host, bytes)) count(Counter::pageable_bytes, bytes);
  // An earlier download to these bytes comes first, as it would on one stream.
  pinned_copies_.remove_if([&](const PinnedCopy& earlier) {
    if (!earlier.is_download || !overlap(earlier.host, earlier.bytes.size(), host, bytes))
      return false;
    settle(earlier);
    return true;
  });
  std::memcpy(host_address(to), host_address(from), bytes);
  if (is_allocated(host, bytes)) {
    pinned_copies_.push_back(
        {host, {host, host + bytes}, is_download, own.slot, own.clock.ticks.at(own.slot)});
    if (is_download) std::memset(host, 0xff, bytes);
  } else if (is_download) {
    learn(lock, host_knows_, own.clock);  // A download to pageable memory blocks.
  }
}

const Timeline::Background& Timeline::begin_background(cudaStream_t stream) {
  const Lock lock(mutex_);
  CUstream_st& own = resolve(stream);
  ++own.clock.ticks.at(own.slot);
  return background_.emplace_back(Background{own.slot, own.clock});
}

void Timeline::await_turn(const Background& operation) {
  Lock lock(mutex_);
  background_ended_.wait(lock, [&] { return !has_unfinished(operation.clock, &operation); });
}

void Timeline::end_background(const Background& operation) {
  const Lock lock(mutex_);
  background_.remove_if([&](const Background& each) { return &each == &operation; });
  background_ended_.notify_all();
}

void Timeline::record(CUevent_st& event, cudaStream_t stream) {
  const Lock lock(mutex_);
  event.clock = resolve(stream).clock;
  event.recorded_at_s = clock_s();
}

void Timeline::wait_for(const CUevent_st& event, cudaStream_t stream) {
  const Lock lock(mutex_);
  resolve(stream).clock.join(event.clock);
}

void Timeline::synchronize(cudaStream_t stream) {
  count_wait();
  Lock lock(mutex_);
  learn(lock, host_knows_, resolve(stream).clock);
}

void Timeline::synchronize(const CUevent_st& event) {
  count_wait();
  Lock lock(mutex_);
  learn(lock, host_knows_, event.clock);
}

void Timeline::synchronize_device(std::optional<int> ordinal) {
  count_wait();
  Lock lock(mutex_);
  VectorClock all;
  for (const CUstream_st* stream : by_slot_) {
    if (!ordinal || stream->ordinal == ordinal) all.join(stream->clock);
  }
  learn(lock, host_knows_, all);
}

bool Timeline::query(cudaStream_t stream) {
  Lock lock(mutex_);
  return poll(lock, resolve(stream).clock);
}

bool Timeline::query(const CUevent_st& event) {
  Lock lock(mutex_);
  return poll(lock, event.clock);
}

/// The stream, which from now on knows all that the calling thread does.
CUstream_st& Timeline::resolve(cudaStream_t handle) {
  CUstream_st& stream = is_default(handle) ? defaults_.at(current_ordinal()) : *handle;
  // Slots are given late, because PyTorch makes streams by the hundred and uses few.
  if (stream.slot < 0) {
    if (by_slot_.size() == kMostStreams) {
      report("GAP", text("more than ", kMostStreams, " streams are in use"));
      std::abort();
    }
    stream.ordinal = ordinal_of(handle);
    stream.slot = static_cast<int>(by_slot_.size());
    by_slot_.push_back(&stream);
  }
  stream.clock.join(host_knows_);
  stream.clock.join(thread_knows);
  return stream;
}

CUstream_st& Timeline::begin(Lock& lock, cudaStream_t handle) {
  CUstream_st& stream = resolve(handle);
  ++stream.clock.ticks.at(stream.slot);
  const VectorClock before = stream.clock;
  background_ended_.wait(lock, [&] { return !has_unfinished(before); });
  return stream;
}

void Timeline::add_access(CUstream_st& stream, const Access& access) {
  if (access.bytes == 0 || !ordinal_of(access.pointer)) return;
  for (const CUstream_st* other : by_slot_) {
    for (const auto& [tick, earlier] : std::views::reverse(other->recent)) {
      if (tick <= stream.clock.ticks.at(other->slot)) break;
      if ((!access.writes && !earlier.writes) ||
          !overlap(access.pointer, access.bytes, earlier.pointer, earlier.bytes))
        continue;
      if (++races_ <= kMostRacesReported)
        report("RACE", describe(access, stream.slot) + ", and has not waited while " +
                           describe(earlier, other->slot));
      break;
    }
  }
  stream.recent.emplace_back(stream.clock.ticks.at(stream.slot), access);
  if (stream.recent.size() > kMostAccessesKept) stream.recent.pop_front();
}

bool Timeline::has_unfinished(const VectorClock& clock, const Background* except) const {
  return std::ranges::any_of(background_, [&](const Background& operation) {
    return &operation != except &&
           operation.clock.ticks.at(operation.slot) <= clock.ticks.at(operation.slot);
  });
}

/// Waits for the work up to `finished`. It is a copy, since its source may change meanwhile.
void Timeline::learn(Lock& lock, VectorClock& knowledge, VectorClock finished) {
  background_ended_.wait(lock, [&] { return !has_unfinished(finished); });
  knowledge.join(finished);
  skipped_s_ += std::max(finished.ready_at_s - now_s(), 0.0);
  pinned_copies_.remove_if([&](const PinnedCopy& copy) {
    if (copy.tick > finished.ticks.at(copy.slot)) return false;
    settle(copy);
    return true;
  });
}

bool Timeline::poll(Lock& lock, const VectorClock& clock) {
  if (has_unfinished(clock) || clock.ready_at_s > now_s()) return false;
  learn(lock, thread_knows, clock);
  return true;
}

void Timeline::settle(const PinnedCopy& copy) {
  if (copy.is_download) {
    std::memcpy(copy.host, copy.bytes.data(), copy.bytes.size());
  } else if (std::memcmp(copy.host, copy.bytes.data(), copy.bytes.size()) != 0) {
    report("RACE", text("the host changed ", copy.bytes.size(),
                        " pinned bytes before it knew that their upload had ended"));
  }
}

double Timeline::now_s() const { return clock_s() + skipped_s_; }

}  // namespace stand_in
