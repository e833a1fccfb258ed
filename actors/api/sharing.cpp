#include "actors/sharing.h"

#include <csignal>
#include <thread>

#include "actors/driver.h"
#include "actors/node/node.h"
#include "actors/node/run_queue.h"
#include "runtime/error.h"
#include "runtime/error_stream.h"
#include "runtime/overloaded.h"

namespace corral::detail {
namespace {

/// One request, with the parts of a head that it takes to get it GPUs.
class SoleLease {
 public:
  SoleLease(const ClusterOptions& options, const Resources& request, const std::string& name,
            std::function<void(const std::string&)> on_wait)
      : info_(describe_this_node(topology_for(options), {})),
        request_(request),
        on_wait_(std::move(on_wait)),
        allocator_({info_.topology}, inherited_) {
    allocator_.check(request);
    NodeCapacity& node = allocator_.node(0);
    watch_ = std::make_unique<GpuWatch>(
        loop_, info_.topology, options.busy_above_bytes,
        GpuWatch::Handlers{.on_busy = [&node](const std::string& uuid,
                                              const std::string& why) { node.set_busy(uuid, why); },
                           .on_fault =
                               [&node](const GpuFault& fault) {
                                 if (fault.kind != GpuFault::Kind::taken) node.set_aside(fault);
                               }});
    if (const GpuLocks locks(info_.topology.simulated); locks.enabled()) {
      queue_.emplace(loop_, info_.topology, options, locks.folder(), [] {});
      queue_->share().set_demand({.name = name, .gpus = request.gpus, .group_size = request.gpus});
    }
    allocator_.submit(0, request);
  }

  HeldGpus wait() {
    while (!held_) {
      decide();
      if (!held_) loop_.run_once();
    }
    watch_->stop_monitor();
    return std::move(*held_);
  }

  /// Keeps the claim and the lock files alive.
  void hold(const std::stop_token& stop) {
    const auto [waker, woken] = Channel::pair();
    const EventLoop::Watch wake_up(loop_, woken.fd().get(), [] {});
    const std::stop_callback on_stop(stop, [&waker = waker] { waker.shut_down(); });
    while (!stop.stop_requested()) loop_.run_once();
  }

 private:
  void decide() {
    for (Allocator::Decision& decision :
         queue_ ? queue_->decide(allocator_) : allocator_.decide()) {
      std::visit(
          Overloaded{[&](Lease& lease) { take(std::move(lease)); },
                     [&](const Allocator::Wait& wait) { on_wait_(wait.reason); },
                     [](const Allocator::Refusal& refusal) { throw Infeasible(refusal.reason); }},
          decision.outcome);
    }
  }

  void take(Lease lease) {
    Placement placement = lease.placement();
    std::optional<std::vector<Fd>> locks = watch_->claim(uuids_of(placement.gpus));
    if (!locks) {
      if (queue_) queue_->share().note_refusal();
      allocator_.release(std::move(lease));
      allocator_.submit(0, request_);
      decide();
      return;
    }
    if (placement.simulated)
      fit_to_machine(placement, info_.topology, info_.real_cpus, request_, inherited_);
    held_ = {std::move(placement), std::move(*locks)};
  }

  NodeInfo info_;
  Resources request_;
  std::function<void(const std::string&)> on_wait_;
  Environment inherited_ = current_environment();
  EventLoop loop_;
  Allocator allocator_;
  std::optional<RunQueue>
      queue_;  ///< Outlives the locks, so that the next in line finds them free.
  std::unique_ptr<GpuWatch> watch_;
  std::optional<HeldGpus> held_;
};

}  // namespace

std::filesystem::path gpu_lock_folder() { return GpuLocks(/*simulated=*/false).folder(); }

NodeUse use_of(const Topology& node, std::uint64_t busy_bytes) {
  const GpuLocks locks(node.simulated);
  NodeUse use;
  // A run claims a GPU before it locks it, and unlocks it first. So a lock counts only if it was
  // held both before and after the claims were read.
  for (const Gpu& gpu : node.gpus) {
    locks.require_usable(gpu.uuid);
    if (locks.is_held(gpu.uuid)) use.locked.push_back(gpu.uuid);
  }
  if (locks.enabled()) use.runs = read_claims(locks.folder(), node.all_gpus());
  std::erase_if(use.locked, [&](const std::string& uuid) { return !locks.is_held(uuid); });
  for (const RunClaim& run : use.runs) {
    for (const HeldGpu& gpu : run.held) {
      if (std::ranges::count(node.gpus, gpu.uuid, &Gpu::uuid) > 0)
        use.busy[gpu.uuid] = held_by(run);
    }
  }
  for (const Gpu& gpu : node.gpus) {
    const bool locked = std::ranges::count(use.locked, gpu.uuid) > 0;
    std::string reason = why_busy(gpu, locked, node.mps, busy_bytes);
    if (!reason.empty()) use.busy.emplace(gpu.uuid, std::move(reason));
  }
  return use;
}

void with_leased_gpus(const ClusterOptions& options, const Resources& request,
                      const std::string& name,
                      const std::function<void(const std::string&)>& on_wait,
                      const std::function<void(const HeldGpus&)>& use) {
  SoleLease lease(options, request, name, on_wait);
  const HeldGpus held = lease.wait();
  // Signals are for `use` to take, so the thread starts with all of them blocked.
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, &before);
  const std::jthread holder([&lease](const std::stop_token& stop) {
    try {
      lease.hold(stop);
    } catch (...) {
      queue_for_stderr("corral: this run has left the queue: " + current_exception_message() +
                       "\n");
    }
  });
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  use(held);
}

}  // namespace corral::detail
