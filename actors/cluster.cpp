#include "corral/actors/cluster.h"

#include <fmt/core.h>

#include "corral/actors/cluster_state.h"
#include "corral/actors/head/head.h"
#include "corral/actors/peer/endpoint.h"
#include "corral/actors/worker.h"
#include "corral/scheduler/placement/placement.h"
#include "corral/scheduler/topology/node_choice.h"

namespace corral {
namespace {

std::shared_ptr<detail::ClusterState> start_head(const ClusterOptions& options,
                                                 decltype(detail::HeadOptions::nodes) nodes) {
  auto state = std::make_shared<detail::ClusterState>();
  state->store_bytes = detail::BufferPool::cap_for(options.store_bytes);
  state->head = std::make_unique<detail::Head>(
      detail::HeadOptions{std::move(nodes), options.busy_above_bytes, state->store_bytes});
  state->nodes = state->head->nodes();
  state->endpoint = std::make_shared<detail::Endpoint>(state->head->socket_path());
  state->endpoint->join({});
  return state;
}

detail::Program program_of(const SpawnOptions& options) {
  detail::Command command = options.program.empty()
                                ? detail::this_program()
                                : detail::Command{std::filesystem::absolute(options.program)};
  command.insert(command.end(), options.program_arguments.begin(), options.program_arguments.end());
  return {std::move(command), options.program_env};
}

Resources resources_of(const SpawnOptions& options) {
  return {options.gpus,
          options.ranks,
          options.cpus,
          options.memory_bytes,
          options.gpu_memory_bytes,
          options.require_nvlink,
          options.mix_models,
          options.bind,
          options.numeric_devices};
}

}  // namespace

namespace detail {

ClusterState::ClusterState() = default;

ClusterState::~ClusterState() {
  head.reset();
  if (endpoint) endpoint->close();
}

Topology topology_for(const ClusterOptions& options) {
  require_worker_entry();
  return load_topology({options.simulate, options.topology, options.devices});
}

std::optional<Cluster> cluster_on_allocation(const ClusterOptions& options,
                                             const std::function<std::filesystem::path()>& shared) {
  require_worker_entry();
  AgentOptions agents{
      current_allocation(),
      {std::nullopt, options.devices, options.busy_above_bytes, options.store_bytes}};
  if (agents.nodes.empty()) return std::nullopt;
  if (options.simulate || !options.topology.empty()) agents.setup.played = topology_for(options);
  agents.shared = shared();
  return Access::make<Cluster>(start_head(options, std::move(agents)));
}

SpawnOptions spawn_options_for(const Resources& resources) {
  return {.gpus = resources.gpus,
          .ranks = resources.ranks,
          .cpus = resources.cpus,
          .memory_bytes = resources.memory_bytes,
          .gpu_memory_bytes = resources.gpu_memory_bytes,
          .require_nvlink = resources.require_nvlink,
          .mix_models = resources.mix_models,
          .bind = resources.bind,
          .numeric_devices = resources.numeric_devices};
}

}  // namespace detail

Cluster::Cluster(const ClusterOptions& options)
    : state_(start_head(options, detail::topology_for(options))) {}

detail::Endpoint& Cluster::endpoint() const { return *state_->endpoint; }

std::pair<detail::Ref, int> Cluster::start(const SpawnOptions& options, std::string_view type,
                                           std::string signature,
                                           const detail::Encoder& arguments) const {
  using namespace detail;
  const Payload payload = pack(endpoint(), arguments);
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
      .environment = options.env,
      .avoided_gpus = options.avoided_gpus};
  for (const auto& [name, value] : options.env) validate_variable(name, value);
  try {
    const auto created = endpoint().head().ask<answer::Created>(request::Spawn{spec});
    return {std::make_shared<Reference>(state_->endpoint, created.ref), rank_count(spec.resources)};
  } catch (const Infeasible& error) {
    throw Infeasible(fmt::format("spawn: {} {}", type, error.what()));
  }
}

std::pair<detail::Ref, int> Cluster::look_up(const std::string& name,
                                             const std::string& signature) const {
  const auto found = endpoint().head().ask<detail::answer::Found>(detail::request::Find{name});
  auto group = std::make_shared<detail::Reference>(state_->endpoint, found.group);
  if (found.signature != signature) {
    throw InvalidInput(fmt::format(
        "the actor named '{}' is a {}, and does not have the interface that was asked for", name,
        found.signature.substr(0, found.signature.find(' '))));
  }
  return {std::move(group), found.size};
}

}  // namespace corral
