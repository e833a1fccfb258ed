#include "actors/node/gpu_check.h"

#include <utility>

#include "corral/codec.h"
#include "runtime/text.h"
#include "scheduler/topology/probe.h"

namespace corral::detail {

GpuCheck::GpuCheck(EventLoop& loop, const Gpu& gpu, Handler handler)
    : handler_(std::move(handler)),
      process_(this_program(), Role::gpu_check, {{"CUDA_VISIBLE_DEVICES", gpu.uuid}}),
      channel_(process_.take_channel()) {
  channel_.send(encode(gpu));
  awaiting_exit_.emplace(loop, process_.pidfd().get(), [this] { finish(read_answer()); });
  const Seconds timeout = probe_timeout();
  const GpuFault hang{gpu.uuid, GpuFault::Kind::faulty,
                      "has not answered a fresh process in " + format_duration(timeout)};
  loop.after(timeout, [this, hang, lifetime = std::weak_ptr(lifetime_)] {
    if (!lifetime.expired()) finish(hang);
  });
}

/// A process that was killed before it answered proves nothing.
std::optional<GpuFault> GpuCheck::read_answer() {
  const std::optional<Packet> answer = process_.wait().ok() ? channel_.receive() : std::nullopt;
  return answer ? decode<std::optional<GpuFault>>(answer->bytes) : std::nullopt;
}

void GpuCheck::finish(const std::optional<GpuFault>& fault) {
  awaiting_exit_.reset();
  lifetime_.reset();
  std::exchange(handler_, nullptr)(fault);
}

}  // namespace corral::detail
