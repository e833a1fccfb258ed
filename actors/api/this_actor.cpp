#include "corral/this_actor.h"

#include <fmt/core.h>

#include "actors/api/cluster_state.h"
#include "actors/peer/endpoint.h"
#include "actors/rank.h"

namespace corral {

detail::Ref detail::hold_own_group(std::string_view type) {
  const RankContext& context = current_rank();
  if (context.type != type)
    throw InvalidInput(
        fmt::format("this_actor::handle: this actor is a {}, not a {}", context.type, type));
  const std::shared_ptr<Endpoint>& endpoint = ClusterState::of(context.cluster).endpoint;
  endpoint->head().ask<answer::Done>(request::Retain{{context.group}});
  return std::make_shared<Reference>(endpoint, context.group);
}

namespace this_actor {

int rank() { return detail::current_rank().rank; }

int group_size() { return static_cast<int>(detail::current_rank().placement.ranks.size()); }

std::optional<int> device() {
  const detail::Placement& placement = detail::current_rank().placement;
  return placement.simulated ? std::nullopt : placement.ranks.at(rank()).ordinal;
}

std::vector<int> gpus() { return numbers_of(detail::current_rank().placement.gpus); }

Cluster cluster() { return detail::current_rank().cluster; }

}  // namespace this_actor
}  // namespace corral
