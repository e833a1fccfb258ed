#include "tuning/plan/plan_spec.h"

#include <algorithm>
#include <array>

#include "runtime/overloaded.h"
#include "scheduler/topology/topology.h"

namespace corral {

std::string_view to_string(StudyState state) {
  constexpr std::array kNames{"running",   "finished", "exhausted", "interrupted",
                              "timed_out", "gave_up",  "died"};
  return kNames.at(static_cast<std::size_t>(state));
}

namespace detail {
namespace {

class FifoPolicy final : public Policy {
 public:
  Ruling judge(const Report& /*report*/, const Trials& /*trials*/) override { return {}; }
};

template <class Made, class Options>
std::unique_ptr<Policy> checked(const Options& options) {
  check_key("policy", [&] { validate(options); });
  return std::make_unique<Made>(options);
}

}  // namespace

std::unique_ptr<Policy> make_policy(const PlanSpec& spec) {
  using Made = std::unique_ptr<Policy>;
  return std::visit(Overloaded{[](Fifo) -> Made { return std::make_unique<FifoPolicy>(); },
                               [](const Asha& asha) { return checked<AshaPolicy>(asha); },
                               [](const Median& median) { return checked<MedianPolicy>(median); },
                               [](const Replay& replay) { return checked<ReplayPolicy>(replay); },
                               [&](const Pbt& pbt) -> Made {
                                 check_key("policy", [&] { validate(pbt, spec.space); });
                                 return std::make_unique<PbtPolicy>(pbt, spec.space, spec.seed);
                               },
                               [&](const Custom<Policy>& custom) {
                                 return build("policy", custom, spec.space, spec.seed);
                               }},
                    spec.policy);
}

ConfigSource make_config_source(const PlanSpec& spec) {
  // A population is as large as it was asked to be, and mutation soon tells its members apart.
  return {spec.space,
          {spec.search, spec.objective.mode, spec.seed, spec.initial},
          std::holds_alternative<Pbt>(spec.policy)};
}

int trials_for_grid(PlanSpec spec, std::span<const TrialRecord> earlier) {
  constexpr int kMost = 100'000;
  int count = static_cast<int>(earlier.size());
  if (std::ranges::all_of(spec.space,
                          [](const auto& entry) { return is_constant(entry.second.domain); }))
    return std::max(count, 1);
  spec.policy = Fifo();
  ConfigSource source = make_config_source(spec);
  for (const TrialRecord& trial : earlier) source.tell({trial.id, trial.config});
  for (std::optional<Config> config = source.ask(count); config; config = source.ask(count)) {
    if (count >= kMost)
      throw InvalidKey("search", "the grid has over 100,000 configs; say how many trials to run");
    source.tell({count++, std::move(*config)});
  }
  return count;
}

std::uint64_t seed_of_trial(const PlanSpec& spec, int trial) {
  const auto* replay = std::get_if<Replay>(&spec.policy);
  const std::int64_t first = replay == nullptr ? 0 : replay->schedule.at(0).trial;
  return Random(spec.seed).branch("trial").branch(first + trial).next();
}

Resources request_for(const PlanSpec& spec, const Topology& node, const Config& config) {
  Resources request = spec.resources;
  if (!spec.gpus_parameter.empty()) request.gpus = config.get<int>(spec.gpus_parameter);
  // Nothing else would limit how many run at once.
  if (request.gpus == 0 && !request.cpus)
    request.cpus = std::min(rank_count(request), node.cpu_capacity.value_or(kMaxRanks));
  return request;
}

std::vector<Value> possible_gpu_counts(const PlanSpec& spec) {
  const std::string& name = spec.gpus_parameter;
  std::vector<Value> counts;
  const auto add = [&](const Domain& domain) {
    const std::uint64_t size = count_values(domain).value_or(0);
    for (std::uint64_t i = 0; i < std::min<std::uint64_t>(size, kMaxGpus); ++i)
      counts.push_back(nth_value(domain, i));
    counts.push_back(size == 0 ? Value() : nth_value(domain, size - 1));
  };
  add(spec.space.at(name).domain);
  for (const Config& config : spec.initial) {
    if (config.contains(name)) counts.push_back(config.get<Value>(name));
  }
  if (const auto* pbt = std::get_if<Pbt>(&spec.policy);
      pbt != nullptr && pbt->mutate.contains(name))
    add(pbt->mutate.at(name).value_or(spec.space.at(name).domain));
  return counts;
}

std::vector<Resources> possible_requests(const PlanSpec& spec, const Topology& node) {
  if (spec.gpus_parameter.empty()) return {request_for(spec, node, {})};
  std::vector<Resources> requests;
  for (const Value& gpus : possible_gpu_counts(spec))
    requests.push_back(request_for(spec, node, Config{{spec.gpus_parameter, gpus}}));
  return requests;
}

}  // namespace detail
}  // namespace corral
