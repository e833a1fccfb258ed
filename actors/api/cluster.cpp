#include "corral/cluster.h"

#include <fmt/core.h>

#include "actors/api/cluster_state.h"
#include "actors/head/head.h"
#include "actors/job.h"
#include "actors/peer/endpoint.h"
#include "actors/untyped.h"
#include "actors/worker.h"
#include "runtime/error_stream.h"
#include "runtime/limits.h"
#include "scheduler/placement/placement.h"
#include "scheduler/topology/node_choice.h"

namespace corral {
namespace {

std::shared_ptr<detail::ClusterState> start_head(ClusterOptions options,
                                                 decltype(detail::HeadOptions::nodes) nodes,
                                                 std::optional<detail::Topology> whole_node = {}) {
  constexpr std::size_t kDescriptors = 24;
  constexpr std::size_t kThreads = 8;
  detail::raise_descriptor_limit();
  detail::require_descriptors(kDescriptors, "itself");
  detail::require_tasks(kThreads, "itself");
  auto state = std::make_shared<detail::ClusterState>();
  options.store_bytes = state->store_bytes = detail::BufferPool::cap_for(options.store_bytes);
  state->whole_node = std::move(whole_node);
  state->head = std::make_unique<detail::Head>(
      detail::HeadOptions{std::move(nodes), std::move(options), state->whole_node});
  state->nodes = state->head->nodes();
  state->endpoint = std::make_shared<detail::Endpoint>(state->head->socket_path());
  state->endpoint->join({});
  return state;
}

detail::Topology whole_node_for(const ClusterOptions& options) {
  detail::require_worker_entry();
  detail::Topology node =
      detail::load_whole_node({options.simulate, options.topology, options.devices});
  node.gpu_advice = detail::kAskForGpusPerNode;
  return node;
}

detail::Topology chosen_part(const detail::Topology& whole_node, const ClusterOptions& options) {
  return options.devices ? with_devices(whole_node, *options.devices) : whole_node;
}

std::shared_ptr<detail::ClusterState> start_on_this_node(const ClusterOptions& options) {
  const detail::Topology whole_node = whole_node_for(options);
  return start_head(options, chosen_part(whole_node, options), whole_node);
}

detail::Program program_of(const SpawnOptions& options) {
  detail::Command command = options.program.empty()
                                ? detail::this_program()
                                : detail::Command{std::filesystem::absolute(options.program)};
  command.insert(command.end(), options.program_arguments.begin(), options.program_arguments.end());
  return {std::move(command), options.program_env};
}

/// SpawnOptions repeats the fields of Resources, because designated initialisers cannot name the
/// fields of a base class. This is the only place that copies them.
Resources resources_of(const SpawnOptions& options) {
  static_assert(detail::field_count<Resources>() == 10,
                "add the new field of Resources to the end of SpawnOptions, and copy it here");
  return {.gpus = options.gpus,
          .ranks = options.ranks,
          .cpus = options.cpus,
          .memory_bytes = options.memory_bytes,
          .gpu_memory_bytes = options.gpu_memory_bytes,
          .require_nvlink = options.require_nvlink,
          .mix_models = options.mix_models,
          .bind = options.bind,
          .numeric_devices = options.numeric_devices,
          .gpu_share = options.gpu_share};
}

detail::Ref request_group(const detail::ClusterState& state, detail::GroupSpec spec) {
  using namespace detail;
  spec.program.hidden_variables = job_task_variables();
  for (const auto& [name, value] : spec.environment) validate_variable(name, value);
  try {
    const auto created = state.endpoint->head().ask<answer::Created>(request::Spawn{spec});
    return std::make_shared<Reference>(state.endpoint, created.ref);
  } catch (const Infeasible& error) {
    throw Infeasible(fmt::format("spawn: {} {}", spec.signature.substr(0, spec.signature.find(' ')),
                                 error.what()));
  }
}

}  // namespace

namespace detail {

ClusterState::ClusterState() = default;

ClusterState::~ClusterState() {
  head.reset();
  if (endpoint) endpoint->close();
  flush_stderr_queue();
}

Topology topology_for(const ClusterOptions& options) {
  return chosen_part(whole_node_for(options), options);
}

Cluster cluster_with(const ClusterOptions& options, std::optional<int> gpus,
                     std::optional<int> cpus) {
  Topology whole_node = whole_node_for(options);
  if (cpus) whole_node.cpu_capacity = cpus;
  Topology node = chosen_part(whole_node, options);
  if (gpus && *gpus > std::ssize(node.gpus)) {
    throw Infeasible(fmt::format(
        "num_gpus is {0}, and this node has {1}; to play a node on the CPU, give simulate={0}",
        *gpus, node.gpus.size()));
  }
  std::vector<bool> kept(gpus.value_or(std::ssize(node.gpus)), true);
  node.hidden_gpus.insert(node.hidden_gpus.end(), node.gpus.begin() + std::ssize(kept),
                          node.gpus.end());
  kept.resize(node.gpus.size());
  node.keep(kept);
  return Access::make<Cluster>(start_head(options, std::move(node), whole_node));
}

std::optional<Cluster> cluster_on_allocation(const ClusterOptions& options,
                                             const std::function<std::filesystem::path()>& shared) {
  require_worker_entry();
  AgentOptions agents{
      current_allocation(),
      {std::nullopt, options.devices, options.busy_above_bytes, options.store_bytes}};
  if (agents.allocation.nodes.empty()) return std::nullopt;
  if (options.simulate || !options.topology.empty()) agents.setup.simulated = topology_for(options);
  agents.shared = shared();
  return Access::make<Cluster>(start_head(options, std::move(agents)));
}

const Nodes& nodes_of(const Cluster& cluster) { return ClusterState::of(cluster).nodes; }

std::uint64_t store_bytes_of(const Cluster& cluster) {
  return ClusterState::of(cluster).store_bytes;
}

Endpoint& endpoint_of(const Cluster& cluster) { return *ClusterState::of(cluster).endpoint; }

void set_gpu_aside(const Cluster& cluster, const GpuId& gpu, const std::string& why) {
  endpoint_of(cluster).head().tell(request::SetAside{gpu, why});
}

void announce(const Cluster& cluster, const RunDemand& demand) {
  endpoint_of(cluster).head().tell(request::Announce{demand});
}

void limit_groups_on_a_gpu(const Cluster& cluster, int most) {
  endpoint_of(cluster).head().tell(request::LimitGroupsOnAGpu{most});
}

Nodes nodes_with_devices(const Cluster& cluster, const std::string& list) {
  const std::optional<Topology>& whole_node = ClusterState::of(cluster).whole_node;
  if (!whole_node)
    throw InvalidInput("--devices: a batch job keeps the GPUs that it has been allocated");
  return {with_devices(*whole_node, list)};
}

void choose_devices(const Cluster& cluster, const std::string& list) {
  ClusterState::of(cluster).nodes = nodes_with_devices(cluster, list);
  endpoint_of(cluster).head().tell(request::ChooseDevices{list});
}

JobEvents job_events(const Cluster& cluster) {
  return ClusterState::of(cluster).head->job_events();
}

ClusterHealth health_of(const Cluster& cluster) {
  ClusterHealth health = ClusterState::of(cluster).head->health();
  if (health.failure.empty()) health.failure = endpoint_of(cluster).head().failure();
  return health;
}

Spilling::Spilling(const Cluster& cluster, const std::filesystem::path& folder)
    : cluster_(cluster) {
  endpoint_of(cluster_).head().ask<answer::Done>(request::SpillTo{folder});
}

Spilling::~Spilling() {
  try {
    endpoint_of(cluster_).head().ask<answer::Done>(request::SpillTo{});
  } catch (...) {  // NOLINT(bugprone-empty-catch): a cluster that has shut down makes no buffers.
  }
}

void remove_old_buffer_copies(const Cluster& cluster, const std::filesystem::path& shared) {
  Agents::remove_transit(shared, ClusterState::of(cluster).head->transit_folder());
}

Ref start_group(const Cluster& cluster, const GroupOptions& options, std::string_view type,
                std::string signature) {
  Endpoint& endpoint = endpoint_of(cluster);
  const Payload arguments = options.arguments
                                ? *options.arguments
                                : pack(endpoint, [](Writer& writer) { writer.write_array(); });
  GroupSpec spec{.type = std::string(type),
                 .signature = std::move(signature),
                 .arguments = {arguments.bytes, ids_of(endpoint, arguments.refs)},
                 .resources = options.resources,
                 .name = options.name,
                 .max_restarts = options.max_restarts,
                 .program = options.program,
                 .logs = options.logs,
                 .environment = options.env,
                 .avoided_gpus = options.avoided_gpus,
                 .helpers = options.helpers};
  if (spec.program.command.empty()) spec.program.command = this_program();
  return request_group(ClusterState::of(cluster), spec);
}

}  // namespace detail

Cluster::Cluster(const ClusterOptions& options) : state_(start_on_this_node(options)) {}

detail::Endpoint& Cluster::endpoint() const { return *state_->endpoint; }

std::pair<detail::Ref, int> Cluster::start(const SpawnOptions& options, std::string_view type,
                                           std::string signature,
                                           const detail::Encoder& arguments) const {
  using namespace detail;
  const Payload payload = pack(endpoint(), arguments);
  std::error_code left_to_the_ranks;
  if (!options.logs.empty()) std::filesystem::create_directories(options.logs, left_to_the_ranks);
  const GroupSpec spec{
      .type = std::string(type),
      .signature = std::move(signature),
      .arguments = {payload.bytes, ids_of(endpoint(), payload.refs)},
      .resources = resources_of(options),
      .name = options.name,
      .max_restarts = options.max_restarts,
      .timeout = options.timeout,
      .program = program_of(options),
      .logs = options.logs.empty() ? options.logs : std::filesystem::absolute(options.logs),
      .environment = options.env};
  return {request_group(*state_, spec), rank_count(spec.resources)};
}

std::pair<detail::Ref, int> Cluster::look_up(const std::string& name,
                                             const std::string& signature) const {
  detail::FoundGroup found = detail::find_group(endpoint(), name);
  if (found.signature != signature) {
    throw InvalidInput(fmt::format(
        "the actor named '{}' is a {}, and does not have the interface that was asked for", name,
        found.signature.substr(0, found.signature.find(' '))));
  }
  return {std::move(found.group), found.size};
}

}  // namespace corral
