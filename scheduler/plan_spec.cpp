#include "corral/scheduler/plan_spec.h"

#include <algorithm>
#include <array>

#include "corral/runtime/overloaded.h"
#include "corral/scheduler/topology/topology.h"

namespace corral {

std::string_view to_string(StudyState state) {
  constexpr std::array kNames{"running", "finished", "interrupted", "timed_out", "gave_up", "died"};
  return kNames.at(static_cast<std::size_t>(state));
}

namespace detail {

std::unique_ptr<Policy> make_policy(const PlanSpec& spec) {
  if (const auto* pbt = std::get_if<Pbt>(&spec.policy))
    return std::make_unique<PbtPolicy>(*pbt, spec.space, spec.seed);
  return std::make_unique<FifoPolicy>();
}

Resources request_for(const PlanSpec& spec, const Topology& node, const Config& config) {
  Resources request = spec.resources;
  if (!spec.gpus_parameter.empty()) request.gpus = config.get<int>(spec.gpus_parameter);
  // Nothing else would limit how many run at once.
  if (request.gpus == 0 && !request.cpus)
    request.cpus = std::min(rank_count(request), node.cpu_capacity.value_or(kMaxRanks));
  return request;
}

std::vector<Resources> possible_requests(const PlanSpec& spec, const Topology& node) {
  if (spec.gpus_parameter.empty()) return {request_for(spec, node, {})};
  std::vector<Resources> requests;
  const auto add = [&](const Value& gpus) {
    requests.push_back(request_for(spec, node, Config{{spec.gpus_parameter, gpus}}));
  };
  std::visit(Overloaded{
                 [&](const Value& constant) { add(constant); },
                 [&](const Choice& choice) { std::ranges::for_each(choice.values, add); },
                 [&](const IntRange& range) {
                   for (std::int64_t gpus = range.low;
                        gpus < range.high && gpus <= range.low + kMaxGpus; ++gpus)
                     add(gpus);
                   add(range.high);
                 },
                 [](const auto&) {},
             },
             spec.space.at(spec.gpus_parameter));
  return requests;
}

}  // namespace detail
}  // namespace corral
