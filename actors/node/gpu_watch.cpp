#include "actors/node/gpu_watch.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "corral/codec.h"
#include "runtime/error_stream.h"
#include "runtime/text.h"
#include "scheduler/topology/probe.h"

namespace corral::detail {
namespace {

constexpr Seconds kLockPollPeriod{0.25};

}  // namespace

/// Under MPS, the one process that has an exclusive GPU is the MPS server, which admits others.
std::string why_busy(const Gpu& gpu, bool locked, bool mps, std::uint64_t busy_bytes) {
  if (locked) return "is held by another corral run";
  if (gpu.exclusive && !mps && gpu.usage.compute_processes > 0)
    return "is in exclusive mode, and another program has it";
  const bool only_a_desktop = gpu.display && gpu.usage.compute_processes == 0 &&
                              gpu.usage.used_bytes <= gpu.memory_bytes.value_or(0) / 4;
  if (only_a_desktop || gpu.usage.used_bytes <= busy_bytes) return "";
  return fmt::format("has more than {} in use by other programs (--busy-above sets that limit)",
                     format_bytes(busy_bytes));
}

GpuWatch::GpuWatch(EventLoop& loop, const Topology& node, std::uint64_t busy_bytes,
                   Handlers handlers)
    : loop_(loop),
      locks_(node.simulated),
      busy_bytes_(busy_bytes),
      simulated_(node.simulated),
      mps_(node.mps),
      handlers_(std::move(handlers)) {
  for (const Gpu& gpu : node.gpus) locks_.require_usable(gpu.uuid);
  for (const Gpu& gpu : node.all_gpus()) {
    // One that CUDA does not show has no UUID.
    if (!gpu.uuid.empty())
      publish(gpus_[gpu.uuid] = {.gpu = gpu, .locked = locks_.is_held(gpu.uuid)});
  }
  if (gpus_.empty()) return;
  if (locks_.enabled()) poll_locks();
  // On the loop's thread, because the monitor dies with the thread that started it.
  if (!node.simulated) loop.after({}, [this] { start_monitor(); });
}

std::optional<std::vector<Fd>> GpuWatch::claim(const std::vector<std::string>& uuids) {
  std::map<std::string, std::vector<Fd>> taken;
  for (const std::string& uuid : uuids) {
    if (!locks_.enabled() || gpus_.at(uuid).claims > 0) continue;
    std::optional<std::vector<Fd>> lock = locks_.try_lock(uuid);
    if (!lock) {
      gpus_.at(uuid).locked = true;
      publish(gpus_.at(uuid));
      return std::nullopt;
    }
    taken[uuid] = std::move(*lock);
  }
  std::vector<Fd> copies;
  for (const std::string& uuid : uuids) {
    for (const Fd& half : taken.contains(uuid) ? taken.at(uuid) : gpus_.at(uuid).lock)
      copies.push_back(half.duplicate());
  }
  for (auto& [uuid, lock] : taken) gpus_.at(uuid).lock = std::move(lock);
  for (const std::string& uuid : uuids) ++gpus_.at(uuid).claims;
  return copies;
}

void GpuWatch::check(std::vector<std::string> uuids, std::function<void()> done) {
  std::erase_if(uuids, [&](const std::string& uuid) {
    return simulated_ || gpus_.at(uuid).faulty || gpus_.at(uuid).claims > 1;
  });
  // It counts this function too, so that `done` comes only after every check has been started.
  const auto finish_one = [left = std::make_shared<std::size_t>(uuids.size() + 1),
                           done = std::move(done)] {
    if (--*left == 0) done();
  };
  for (const std::string& uuid : uuids) {
    Watched& watched = gpus_.at(uuid);
    const auto finish = [this, &watched, finish_one](const std::optional<GpuFault>& fault) {
      if (fault) on_fault(*fault);
      watched.check.reset();
      finish_one();
    };
    try {
      watched.check = std::make_unique<GpuCheck>(loop_, watched.gpu, finish);
    } catch (const Error& error) {
      queue_for_stderr(
          fmt::format("corral: GPU {} cannot be checked: {}\n", watched.gpu.name(), error.what()));
      finish_one();
    }
  }
  finish_one();
}

void GpuWatch::release(const std::vector<std::string>& uuids) {
  for (const std::string& uuid : uuids) {
    Watched& watched = gpus_.at(uuid);
    if (--watched.claims > 0) continue;
    watched.lock.clear();
    watched.replaced_lock.reset();
    watched.released_at = Clock::now();
  }
}

void GpuWatch::stop_monitor() {
  wants_monitor_ = false;
  from_monitor_.reset();
  monitor_.reset();
}

void GpuWatch::start_monitor() {
  if (!wants_monitor_) return;
  try {
    monitor_.emplace(this_program(), Role::monitor);
  } catch (const Error& error) {
    queue_for_stderr(
        fmt::format("corral: other programs' use of GPUs will go unnoticed: {}\n", error.what()));
    return;
  }
  from_monitor_.emplace(loop_, monitor_->take_channel(),
                        [this](const std::optional<Packet>& packet) {
                          if (packet) {
                            on_sample(*packet);
                          } else if (monitor_ && !monitor_->wait().ok()) {
                            // Without it, a GPU last seen busy would stay so for good.
                            loop_.after(Seconds(1), [this] { start_monitor(); });
                          }
                        });
  std::vector<Gpu> gpus;
  for (const auto& [uuid, watched] : gpus_) gpus.emplace_back(watched.gpu).cpus.clear();
  from_monitor_->send({encode(gpus)});
}

void GpuWatch::on_sample(const Packet& packet) {
  const auto sample = decode<UsageSample>(packet.bytes);
  for (const GpuFault& fault : sample.faults) on_fault(fault);
  for (auto& [uuid, watched] : gpus_) {
    const auto usage = sample.by_uuid.find(uuid);
    // A reading that began while the GPU was ours counts our own ranks.
    if (usage == sample.by_uuid.end() || watched.claims > 0 ||
        TimePoint(sample.taken_at) < watched.released_at)
      continue;
    watched.gpu.usage = usage->second;
    publish(watched);
  }
}

void GpuWatch::on_fault(const GpuFault& fault) {
  Watched& watched = gpus_.at(fault.uuid);
  if (watched.faulty) return;
  if (fault.kind == GpuFault::Kind::taken) {
    watched.gpu.usage.compute_processes = 1;  // Until the monitor's next reading.
    publish(watched);
  } else {
    watched.faulty = true;
  }
  handlers_.on_fault(fault);
}

void GpuWatch::poll_locks() {
  for (auto& [uuid, watched] : gpus_) {
    if (auto file = watched.claims > 0 ? locks_.replace_deleted_file(uuid) : std::nullopt)
      watched.replaced_lock = std::move(file);
    // Looking takes the lock for an instant, so only those known to be held are looked at.
    if (!watched.locked || locks_.is_held(uuid)) continue;
    watched.locked = false;
    publish(watched);
  }
  loop_.after(kLockPollPeriod, [this] { poll_locks(); });
}

void GpuWatch::publish(Watched& watched) const {
  const std::string reason = why_busy(watched.gpu, watched.locked, mps_, busy_bytes_);
  if (std::exchange(watched.reason, reason) != reason) handlers_.on_busy(watched.gpu.uuid, reason);
}

}  // namespace corral::detail
