#include "tuning/plan/from_study.h"

#include <algorithm>
#include <array>

#include "runtime/overloaded.h"
#include "scheduler/placement/reservation.h"
#include "tuning/policy/asha.h"
#include "tuning/policy/median.h"
#include "tuning/policy/pbt.h"
#include "tuning/policy/replay.h"
#include "tuning/policy/scored_only.h"

namespace corral {

std::string_view to_string(StudyState state) {
  constexpr std::array kNames{"running",   "finished", "exhausted", "interrupted",
                              "timed_out", "gave_up",  "died"};
  return kNames.at(static_cast<std::size_t>(state));
}

namespace detail {
namespace {

class FifoPolicy final : public BuiltInPolicy {
 public:
  Ruling judge(const Report& /*report*/, const Trials& /*trials*/) override { return {}; }
  double next_judged_step(double /*step*/) const override { return HUGE_VAL; }
};

template <class Made, class Options>
std::unique_ptr<Made> checked(const Options& options, auto... more) {
  check_key("policy", [&] { validate(options); });
  return std::make_unique<Made>(options, more...);
}

/// In steps, if the stop rules say.
std::optional<double> length_of_a_trial(const Study& study) {
  if (!study.unit.empty() || !study.stop.iterations) return study.stop.steps;
  return std::min(static_cast<double>(*study.stop.iterations), study.stop.steps.value_or(HUGE_VAL));
}

}  // namespace

Objective objective_of(const Study& study) {
  return {
      study.metric,      study.mode,         study.judge_by, study.unit, study.secondary_objectives,
      study.constraints, study.mean_of_last, study.repeats};
}

bool learns_from_running_trials(const Study& study) {
  return (std::holds_alternative<Gp>(study.search) ||
          std::holds_alternative<AutoSearch>(study.search)) &&
         (std::holds_alternative<Asha>(study.policy) ||
          std::holds_alternative<Median>(study.policy));
}

std::unique_ptr<Policy> make_policy(const Study& study) {
  using Made = std::unique_ptr<Policy>;
  const auto by_score = [&](std::unique_ptr<BuiltInPolicy> policy) -> Made {
    return std::make_unique<ScoredOnly>(std::move(policy), study.metric);
  };
  return std::visit(
      Overloaded{[](Fifo) -> Made { return std::make_unique<FifoPolicy>(); },
                 [&](const Asha& asha) {
                   return by_score(checked<AshaPolicy>(asha, length_of_a_trial(study)));
                 },
                 [&](const Median& median) { return by_score(checked<MedianPolicy>(median)); },
                 [](const Replay& replay) -> Made { return checked<ReplayPolicy>(replay); },
                 [&](const Pbt& pbt) -> Made {
                   check_key("policy", [&] { validate(pbt, study.space); });
                   return by_score(std::make_unique<PbtPolicy>(pbt, study.space, study.seed));
                 },
                 [&](const Custom<Policy>& custom) {
                   return build("policy", custom, study.space, study.seed);
                 }},
      study.policy);
}

ConfigSource make_config_source(const Study& study) {
  // A population is as large as it was asked to be, and mutation soon tells its members apart.
  return {study.space,
          {study.search, study.mode, study.seed, study.initial},
          std::holds_alternative<Pbt>(study.policy),
          study.trials};
}

ConfigSource make_config_source(const Study& study, std::span<const TrialRecord> earlier) {
  ConfigSource source = make_config_source(study);
  for (const TrialRecord& trial : earlier) source.tell({trial.id / study.repeats, trial.config});
  return source;
}

int trials_for_grid(Study study, std::span<const TrialRecord> earlier) {
  constexpr int kMost = 100'000;
  int count = static_cast<int>(earlier.size()) / study.repeats;
  if (std::ranges::all_of(study.space,
                          [](const auto& entry) { return is_constant(entry.second.domain); }))
    return std::max(count, 1);
  study.policy = Fifo();
  ConfigSource source = make_config_source(study, earlier);
  for (std::optional<Config> config = source.ask(count); config; config = source.ask(count)) {
    if (count >= kMost)
      throw InvalidKey("search", "the grid has over 100,000 configs; say how many trials to run");
    source.tell({count++, std::move(*config)});
  }
  return count;
}

std::uint64_t seed_of_trial(const Study& study, int trial) {
  const auto* replay = std::get_if<Replay>(&study.policy);
  const std::int64_t first = replay == nullptr ? 0 : replay->schedule.at(0).trial;
  return Random(study.seed).branch("trial").branch(first + trial).next();
}

Resources request_for(const Study& study, const Topology& node, const Config& config) {
  Resources request = study.resources;
  if (!study.gpus_parameter.empty()) request.gpus = config.get<int>(study.gpus_parameter);
  // Nothing else would limit how many run at once.
  if (request.gpus == 0 && !request.cpus)
    request.cpus = std::min(rank_count(request), node.cpu_capacity.value_or(kMaxRanks));
  return with_helpers(request, study.helpers);
}

std::vector<Value> possible_gpu_counts(const Study& study) {
  const std::string& name = study.gpus_parameter;
  std::vector<Value> counts;
  const auto add = [&](const Domain& domain) {
    const std::uint64_t size = count_values(domain).value_or(0);
    for (std::uint64_t i = 0; i < std::min<std::uint64_t>(size, kMaxGpus); ++i)
      counts.push_back(nth_value(domain, i));
    counts.push_back(size == 0 ? Value() : nth_value(domain, size - 1));
  };
  add(study.space.at(name).domain);
  for (const Config& config : study.initial) {
    if (config.contains(name)) counts.push_back(config.get<Value>(name));
  }
  if (const auto* pbt = std::get_if<Pbt>(&study.policy);
      pbt != nullptr && pbt->mutate.contains(name))
    add(pbt->mutate.at(name).value_or(study.space.at(name).domain));
  return counts;
}

std::vector<Resources> possible_requests(const Study& study, const Topology& node) {
  if (study.gpus_parameter.empty()) return {request_for(study, node, {})};
  std::vector<Resources> requests;
  for (const Value& gpus : possible_gpu_counts(study))
    requests.push_back(request_for(study, node, Config{{study.gpus_parameter, gpus}}));
  return requests;
}

}  // namespace detail
}  // namespace corral
