#include "actors/head/supervisor.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "actors/node/gpu_lock.h"
#include "corral/codec.h"
#include "runtime/error_stream.h"
#include "runtime/overloaded.h"
#include "runtime/process/output.h"
#include "runtime/text.h"
#include "scheduler/placement/reservation.h"
#include "scheduler/topology/node_choice.h"

namespace corral::detail {
namespace {

using End = GroupStatus::End;

/// Each rank of the launch listens at this address with its number appended.
std::string address_of(const NodeInfo& info, LaunchId launch) {
  return fmt::format("ipc://{}/{}.", info.folder.string(), launch);
}

}  // namespace

Supervisor::Supervisor(EventLoop& loop, const std::vector<NodeInfo>& nodes,
                       const ClusterOptions& options, RefCounts& refs, Senders senders)
    : loop_(loop),
      nodes_(nodes),
      refs_(refs),
      senders_(std::move(senders)),
      allocator_(topologies_of(nodes), inherited_) {
  const Topology& first = nodes[0].topology;
  if (const GpuLocks locks(first.simulated); locks.enabled() && first.name.empty())
    queue_.emplace(loop, first, options, locks.folder(), [this] { schedule(); });
}

RefId Supervisor::spawn(PeerId owner, GroupSpec spec) {
  if (shutting_down_) throw Error("the cluster is shutting down");
  const Descent descent = descents_.contains(owner) ? descents_.at(owner) : Descent();
  Reservation* const reservation = descent.holder == 0 ? nullptr : &reservation_of(descent.holder);
  try {
    (reservation == nullptr ? allocator_ : reservation->allocator).check(spec.resources);
  } catch (const Infeasible&) {
    if (reservation == nullptr) throw;
    throw Infeasible(reservation->refusal_of(spec.resources, /*fits_alone=*/false));
  }
  if (names_.contains(descent.holder) && names_.at(descent.holder).contains(spec.name)) {
    throw InvalidInput(fmt::format(
        "an actor is already named '{}'; stop it first, or choose another name", spec.name));
  }
  const RefId id = refs_.create(owner);
  refs_.set_children(id, spec.arguments.refs);
  if (!spec.name.empty()) {
    names_[descent.holder].emplace(spec.name, id);
    refs_.retain(RefCounts::kHead, {id});
  }
  if (spec.timeout) limit_wait(id, *spec.timeout);
  const Group& group = groups_[id] = {.spec = std::move(spec), .descent = descent};
  if (reservation != nullptr) reservation->helpers.insert(id);
  allocator_of(group).submit(id, group.spec.resources,
                             {.node = agent_of(owner), .avoided = group.spec.avoided_gpus});
  schedule();
  if (reservation != nullptr && group.status.end == End::infeasible) {
    refs_.release(owner, id);
    throw Infeasible(group.status.detail);
  }
  return id;
}

/// Throws Error once the holder is ending, since its helpers must not outlive it.
Reservation& Supervisor::reservation_of(RefId holder) {
  const auto found = groups_.find(holder);
  if (found == groups_.end() || found->second.status.phase > Phase::running)
    throw Error("the trial has ended, and can have no more helpers");
  if (reservations_.contains(holder)) return reservations_.at(holder);
  const Group& group = found->second;
  const HelperResources reserved = group.spec.helpers.value_or(HelperResources());
  const Topology node = divide(allocator_.node(group.node).topology(), whole_placement(group),
                               group.spec.resources, reserved, inherited_)
                            .for_helpers;
  return reservations_
      .emplace(holder, Reservation{reserved, Allocator({node}, inherited_), group.node})
      .first->second;
}

Allocator& Supervisor::allocator_of(const Group& group) {
  return group.descent.holder == 0 ? allocator_ : reservations_.at(group.descent.holder).allocator;
}

/// Its helpers' GPUs included.
Placement Supervisor::whole_placement(const Group& group) {
  Placement whole = group.placement;
  if (group.lease) whole.gpus = group.lease->placement().gpus;
  return whole;
}

RefId Supervisor::host(PeerId owner, const std::string& address) {
  const RefId id = refs_.create(owner);
  groups_[id].status = {.phase = Phase::running, .address = address, .peers = {owner}};
  return id;
}

answer::Found Supervisor::find(PeerId requester, const std::string& name) {
  // A trial sees its own helpers' names first, and then the driver's.
  std::map<std::string, RefId> names;
  for (const RefId holder :
       {descents_.contains(requester) ? descents_.at(requester).holder : 0, RefId{0}}) {
    if (names_.contains(holder)) names.insert(names_.at(holder).begin(), names_.at(holder).end());
  }
  const auto found = names.find(name);
  if (found == names.end())
    throw InvalidInput(
        fmt::format("no actor is named '{}'; {}", name, suggest(name, keys_of(names))));
  refs_.retain(requester, {found->second});
  const GroupSpec& spec = groups_.at(found->second).spec;
  return {found->second, spec.signature, rank_count(spec.resources)};
}

answer::Joined Supervisor::join(PeerId peer, const request::Join& rank) {
  const auto launch = launches_.find(rank.launch);
  Group* group = launch == launches_.end() ? nullptr : &groups_.at(launch->second);
  if (group == nullptr || group->status.phase != Phase::starting)
    throw Error("the group has ended");
  refs_.retain(peer, group->spec.arguments.refs);
  group->joined[rank.rank] = peer;
  if (group->spec.helpers) descents_[peer] = {launch->second, peer};
  if (group->descent.holder != 0) descents_[peer] = group->descent;
  answer::Joined joined{peer, launch->second, group->spec, group->placement};
  if (group->joined.size() == joined.placement.ranks.size()) {
    group->status.peers.clear();
    for (const auto& entry : group->joined) group->status.peers.push_back(entry.second);
    publish(launch->second, Phase::running);
  }
  return joined;
}

void Supervisor::watch(PeerId watcher, RefId id) {
  Group& group = groups_.at(id);
  group.watchers.insert(watcher);
  senders_.send_to_peer(watcher, notice::Changed{id, group.status});
}

void Supervisor::end(const request::End& asked) {
  const auto found = groups_.find(asked.group);
  if (found == groups_.end()) return;
  Group& group = found->second;
  const Phase before = group.status.phase;
  if (before == Phase::ended || (before == Phase::ending && asked.grace)) return;
  if (before != Phase::ending) {
    group.status.end = asked.end;
    group.status.detail = asked.cause;
    publish(asked.group, Phase::ending);
  }
  if (group.launch == 0) {
    allocator_of(group).withdraw(asked.group);
    finish(asked.group);
    schedule();
  } else if (asked.grace && before == Phase::running) {
    for (const auto& entry : group.joined) senders_.send_to_peer(entry.second, notice::Quit{});
    loop_.after(*asked.grace, [this, node = group.node, launch = group.launch] {
      if (launches_.contains(launch)) senders_.send_to_node(node, KillGroup{launch});
    });
  } else {
    if (asked.end == End::died) senders_.send_to_node(group.node, CheckGpusAtEnd{group.launch});
    kill(group);
  }
}

void Supervisor::restart(const request::Restart& asked) {
  const Group& group = groups_.at(asked.group);
  if (group.status.phase != Phase::starting && group.status.phase != Phase::running) return;
  fail(asked.group, asked.cause);
  kill(group);
}

void Supervisor::end_helpers_of(PeerId rank) {
  if (descents_.contains(rank)) end_helpers(descents_.at(rank).holder, rank);
}

/// Those of one rank, or else all.
void Supervisor::end_helpers(RefId holder, std::optional<PeerId> rank) {
  if (!reservations_.contains(holder)) return;
  for (const RefId id : std::set(reservations_.at(holder).helpers)) {
    if (groups_.contains(id) &&
        rank.value_or(groups_.at(id).descent.rank) == groups_.at(id).descent.rank)
      end({id, End::stopped, "its trial's attempt ended"});
  }
}

void Supervisor::set_aside(const request::SetAside& asked) {
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    if (nodes_[node].topology.name == asked.gpu.node)
      on_gpu_fault(node, {asked.gpu.uuid, GpuFault::Kind::faulty, asked.description});
  }
}

void Supervisor::announce(RunDemand demand) {
  if (!queue_) return;
  queue_->share().set_demand(std::move(demand));
  schedule();
}

void Supervisor::shrink(const request::Shrink& asked) {
  const auto found = groups_.find(asked.group);
  if (found == groups_.end()) return;
  Group& group = found->second;
  group.spec.resources.gpu_share = asked.gpu_share;
  group.spec.resources.memory_bytes = asked.memory_bytes;
  allocator_.revise(asked.group, group.spec.resources);
  if (group.lease)
    allocator_.node(group.node).shrink(*group.lease, asked.gpu_share, asked.memory_bytes);
  schedule();
}

void Supervisor::limit_groups_on_a_gpu(int most) {
  allocator_.limit_leases_on_a_gpu(most);
  schedule();
}

void Supervisor::choose_devices(const Topology& whole_node, const std::string& list) {
  allocator_.node(0).choose_devices(whole_node, with_devices(whole_node, list).gpus);
  schedule();
}

void Supervisor::on(std::size_t node, const NodeEvent& event) {
  std::visit(Overloaded{[&](const GpuBusy& busy) {
                          allocator_.node(node).set_busy(busy.uuid, busy.reason);
                          schedule();
                        },
                        [&](const GpuFault& fault) { on_gpu_fault(node, fault); },
                        [&](FolderRestored) { on_folder_restored(node); }, [](Spilled) {},
                        [&](const auto& launch_event) { handle(launch_event); }},
             event);
}

void Supervisor::on_node_lost(std::size_t node, const std::string& loss) {
  allocator_.lose(node);
  for (const auto& [launch, id] : std::map(launches_)) {
    Group& group = groups_.at(id);
    if (group.node != node) continue;
    // One that the node had not yet accepted only waits again.
    if (group.status.phase != Phase::waiting) {
      group.status.node_loss = loss;
      fail(id, loss);
    }
    after_launch(launch);
  }
  schedule();
}

void Supervisor::on_unreferenced(RefId id) {
  if (!groups_.contains(id)) return;
  // Later, because this is called from deep inside changes to other groups.
  loop_.after({}, [this, id] {
    Group& group = groups_.at(id);
    group.held = false;
    if (group.status.phase == Phase::ended) {
      finish(id);
    } else {
      end({id, End::stopped, "its last handle was dropped", kGrace});
    }
  });
}

void Supervisor::on_peer_left(PeerId peer) {
  for (auto& entry : groups_) entry.second.watchers.erase(peer);
  descents_.erase(peer);
}

void Supervisor::shut_down() {
  shutting_down_ = true;
  std::vector<RefId> ids;
  for (const auto& entry : groups_) ids.push_back(entry.first);
  for (const RefId id : ids) end({id, End::stopped, "the cluster shut down", kGrace});
}

void Supervisor::handle(const LaunchAccepted& accepted) {
  const RefId id = launches_.at(accepted.id);
  Group& group = groups_.at(id);
  if (group.status.phase != Phase::waiting) return;
  group.status.placement = whole_placement(group);
  group.status.address = address_of(nodes_[group.node], accepted.id);
  group.status.node_loss.clear();
  group.status.gpu_fault.clear();
  group.status.machine_fault.clear();
  group.status.detail.clear();
  group.status.culprit.reset();
  publish(id, Phase::starting);
}

void Supervisor::handle(const LaunchRefused& refused) {
  if (queue_) queue_->share().note_refusal();
  after_launch(refused.id);
}

void Supervisor::handle(const RankExited& exited) {
  const RefId id = launches_.at(exited.id);
  Group& group = groups_.at(id);
  // Ranks that were told to quit leave one by one, and the slower ones are owed their grace.
  if (group.status.phase == Phase::ending) return;
  if (group.status.phase < Phase::restarting) {
    group.status.culprit = exited.rank;
    group.status.culprit_exit = exited.status;
  }
  fail(id, fmt::format("rank {} {}", exited.rank, exited.status.describe()));
  kill(group);
}

void Supervisor::handle(const GroupEnded& ended) {
  const RefId id = launches_.at(ended.id);
  if (ended.launcher_hung) groups_.at(id).status.machine_fault = ended.fault;
  fail(id, ended.fault.empty() ? "its keeper process was told to terminate" : ended.fault);
  after_launch(ended.id);
}

/// Ranks keep files in that folder, and may have had others beside it.
void Supervisor::on_folder_restored(std::size_t node) {
  for (const auto& [launch, id] : launches_) {
    Group& group = groups_.at(id);
    if (group.node == node) group.status.machine_fault = "its temporary folder was deleted";
  }
}

/// Ends the group that is on the GPU, since its ranks may hang there for ever.
void Supervisor::on_gpu_fault(std::size_t node, const GpuFault& fault) {
  const Topology& topology = nodes_[node].topology;
  const std::vector<Gpu> gpus = topology.all_gpus();
  const Gpu& gpu = *std::ranges::find(gpus, fault.uuid, &Gpu::uuid);
  NodeCapacity& capacity = allocator_.node(node);
  const std::string name =
      fmt::format("GPU {}{}", gpu.name(), topology.name.empty() ? "" : " of " + topology.name);
  if (fault.kind != GpuFault::Kind::taken && capacity.set_aside(fault) &&
      !capacity.state_of(gpu.uuid).left_out) {
    queue_for_stderr(
        fmt::format("corral: {} is set aside: it {}. Have it checked ('nvidia-smi -q -i {}')\n",
                    name, fault.description, gpu.number));
  }
  for (const auto& [launch, id] : launches_) {
    Group& group = groups_.at(id);
    if (group.node != node ||
        std::ranges::count(whole_placement(group).gpus, gpu.uuid, &Gpu::uuid) == 0)
      continue;
    group.status.gpu_fault = name + " " + fault.description;
    fail(id, group.status.gpu_fault);
    kill(group);
  }
  schedule();
}

void Supervisor::schedule() {
  if (shutting_down_) return;
  for (auto next = reservations_.begin(); next != reservations_.end();) {
    const auto entry = next++;
    Reservation& reservation = entry->second;
    if (!reservation.lease) {
      schedule_helpers(reservation);
    } else if (reservation.helpers.empty()) {
      allocator_.release(*std::move(reservation.lease), reservation.failed);
      reservations_.erase(entry);
    }
  }
  for (Allocator::Decision& decision : queue_ ? queue_->decide(allocator_) : allocator_.decide())
    apply(decision);
  if (nodes_[0].topology.name.empty()) publish_recalls();
}

/// A helper waits only while another is on its way out. Nothing else could make room for it.
void Supervisor::schedule_helpers(Reservation& reservation) {
  for (Allocator::Decision& decision : reservation.allocator.decide()) apply(decision);
  const auto is_leaving = [&](RefId id) {
    return groups_.at(id).status.phase >= Phase::restarting || !refs_.is_held(id);
  };
  const auto waiting = std::ranges::find_if(reservation.helpers,
                                            [&](RefId id) { return groups_.at(id).launch == 0; });
  if (waiting == reservation.helpers.end() || std::ranges::any_of(reservation.helpers, is_leaving))
    return;
  Allocator::Decision refused{
      *waiting, Allocator::Refusal{reservation.refusal_of(groups_.at(*waiting).spec.resources,
                                                          /*fits_alone=*/true)}};
  reservation.allocator.withdraw(refused.request);
  apply(refused);
  schedule_helpers(reservation);
}

void Supervisor::apply(Allocator::Decision& decision) {
  const RefId id = decision.request;
  GroupStatus& status = groups_.at(id).status;
  std::visit(Overloaded{[&](Lease& lease) { launch(id, std::move(lease)); },
                        [&](const Allocator::Wait& wait) {
                          status.detail = wait.reason;
                          publish(id, Phase::waiting);
                        },
                        [&](const Allocator::Refusal& refusal) {
                          status.end = End::infeasible;
                          status.detail = refusal.reason;
                          finish(id);
                        }},
             decision.outcome);
}

/// Tells each group whose GPUs are wanted, by another run or because the user has taken them away.
void Supervisor::publish_recalls() {
  const bool others_wait = queue_ && queue_->share().others_wait();
  const auto is_left_out = [&](const Gpu& gpu) {
    return allocator_.node(0).state_of(gpu.uuid).left_out;
  };
  for (const auto& [launch, id] : launches_) {
    Group& group = groups_.at(id);
    if (!group.lease || group.lease->placement().gpus.empty()) continue;
    const std::vector<Gpu>& gpus = group.lease->placement().gpus;
    std::optional<Seconds> recall = queue_ ? queue_->share().recall_of(gpus) : std::nullopt;
    if (std::ranges::any_of(gpus, is_left_out)) recall = Seconds();
    GroupStatus& status = group.status;
    if (status.recall == recall && status.others_wait == others_wait) continue;
    status.recall = recall;
    status.others_wait = others_wait;
    if (status.phase != Phase::waiting) publish(id, status.phase);
  }
}

void Supervisor::launch(RefId id, Lease lease) {
  Group& group = groups_.at(id);
  group.launch = ++last_launch_;
  launches_.emplace(group.launch, id);
  group.placement = lease.placement();
  group.node =
      group.descent.holder == 0 ? lease.node() : reservations_.at(group.descent.holder).node;
  if (group.spec.helpers && group.spec.helpers != HelperResources()) {
    group.placement = divide(allocator_.node(group.node).topology(), lease.placement(),
                             group.spec.resources, *group.spec.helpers, inherited_)
                          .own;
  }
  if (group.placement.simulated) {
    const NodeInfo& info = nodes_[group.node];
    fit_to_machine(group.placement, info.topology, info.real_cpus, group.spec.resources,
                   inherited_);
  }
  const NodeLaunch command{.program = group.spec.program,
                           .gpu_uuids = uuids_of(lease.placement().gpus),
                           .group = {group.launch, rank_specs(group)}};
  group.lease = std::move(lease);
  senders_.send_to_node(group.node, command);
}

std::vector<RankSpec> Supervisor::rank_specs(const Group& group) const {
  const Placement& placement = group.placement;
  const NodeInfo& info = nodes_[group.node];
  std::vector<RankSpec> specs;
  for (const RankPlacement& placed : placement.ranks) {
    const int rank = static_cast<int>(specs.size());
    const RankArguments arguments{head_socket_in(info.folder), group.launch, rank,
                                  address_of(info, group.launch)};
    RankSpec spec{
        .environment = placement.environment, .cpus = placed.cpus, .payload = encode(arguments)};
    for (const auto& [name, value] : group.spec.environment) spec.environment[name] = value;
    spec.environment["CORRAL_DEVICE"] = device_of(placement, rank);
    if (!group.spec.logs.empty()) spec.log = log_of_rank(group.spec.logs, rank);
    specs.push_back(std::move(spec));
  }
  return specs;
}

void Supervisor::kill(const Group& group) const {
  senders_.send_to_node(group.node, KillGroup{group.launch});
}

void Supervisor::limit_wait(RefId id, Seconds timeout) {
  loop_.after(timeout, [this, id, timeout] {
    const auto found = groups_.find(id);
    if (found == groups_.end()) return;
    const Group& group = found->second;
    if (group.status.phase != Phase::waiting || group.status.placement) return;
    if (group.launch != 0) {
      limit_wait(id, timeout);  // The Node may yet refuse it.
      return;
    }
    end({id, End::timed_out,
         fmt::format("it was not placed within {:.3g} s: it {}", timeout.count(),
                     group.status.detail)});
  });
}

/// Only the first cause counts.
void Supervisor::fail(RefId id, const std::string& cause) {
  Group& group = groups_.at(id);
  if (group.status.phase >= Phase::restarting) return;
  // Until all of its ranks have joined, a group has been asked to do nothing.
  if (group.status.phase < Phase::running) group.status.machine_fault = "it could not start";
  group.status.end = End::died;
  group.status.detail = cause;
  const bool again = group.restarts < group.spec.max_restarts;
  group.restarts += again ? 1 : 0;
  publish(id, again ? Phase::restarting : Phase::ending);
}

/// The launch has no processes: it was refused, or they are all dead.
void Supervisor::after_launch(LaunchId launch) {
  const RefId id = launches_.extract(launch).mapped();
  Group& group = groups_.at(id);
  group.launch = 0;
  group.joined.clear();
  const bool failed = group.status.phase >= Phase::restarting && group.status.end == End::died;
  std::optional<Lease> lease = std::exchange(group.lease, std::nullopt);
  if (const auto found = reservations_.find(id); found != reservations_.end()) {
    found->second.lease = std::move(lease);
    found->second.failed = failed;
  } else if (lease) {
    allocator_of(group).release(std::move(*lease), failed);
  }
  if (group.status.phase == Phase::ending) {
    finish(id);
    end_helpers(id, std::nullopt);
  } else {
    group.status.phase = Phase::waiting;
    allocator_of(group).submit(id, group.spec.resources,
                               {.front = true, .avoided = group.spec.avoided_gpus});
  }
  schedule();
}

/// Marks the group ended, and forgets it if nobody can ask about it.
void Supervisor::finish(RefId id) {
  const Group& group = groups_.at(id);
  if (group.status.phase != Phase::ended) publish(id, Phase::ended);
  if (const auto found = reservations_.find(group.descent.holder); found != reservations_.end())
    found->second.helpers.erase(id);
  refs_.set_children(id, {});
  if (group.held) return;
  for (const PeerId watcher : group.watchers) senders_.send_to_peer(watcher, notice::Forgotten{id});
  groups_.erase(id);
}

void Supervisor::publish(RefId id, Phase phase) {
  Group& group = groups_.at(id);
  group.status.phase = phase;
  if (phase >= Phase::ending && !group.spec.name.empty()) {
    names_.at(group.descent.holder).erase(std::exchange(group.spec.name, ""));
    if (names_.at(group.descent.holder).empty()) names_.erase(group.descent.holder);
    refs_.release(RefCounts::kHead, id);
  }
  for (const PeerId watcher : group.watchers)
    senders_.send_to_peer(watcher, notice::Changed{id, group.status});
}

}  // namespace corral::detail
