#include "study/spec/warnings.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "actors/job.h"
#include "runtime/text.h"
#include "study/kinds/command/words.h"
#include "study/kinds/trial_kind.h"

namespace corral::detail {
namespace {

bool looks_mistyped(const Value& value) {
  const auto* text = value.get_if<std::string>();
  if (text == nullptr) return false;
  const std::vector<std::string_view> words = split_words(*text);
  const auto is_number = [](std::string_view word) {
    return parse_number<double>(word).has_value();
  };
  return mentions(*text, {"uniform(", "choice(", "randint("}) ||
         (words.size() > 1 && std::ranges::all_of(words, is_number));
}

void warn_of_space(const Study& study, std::vector<std::string>& warnings) {
  for (const auto& [name, parameter] : study.space) {
    const Value first = value_at(parameter.domain, 0);
    if (looks_mistyped(first))
      warnings.push_back(fmt::format(
          "{}: '{}' is taken as text; a range is {{uniform: [0, 1]}}, and a list has commas", name,
          first.to_string()));
    for (const Config& config : study.initial) {
      if (config.contains(name) && !lies_in(parameter.domain, config.get<Value>(name)))
        warnings.push_back(
            fmt::format("initial: {} = {} lies outside the space, and is tried as it is", name,
                        config.get<Value>(name).to_string()));
    }
  }
}

/// The usual factors draw a warning only if they apply to nothing at all.
void warn_of_factors(const Pbt& pbt, const Space& space, std::vector<std::string>& warnings) {
  std::vector<std::string> choices;
  bool scales_any = false;
  for (const auto& [name, parameter] : space) {
    const auto listed = pbt.mutate.find(name);
    if (listed == pbt.mutate.end() && (!pbt.mutate.empty() || is_constant(parameter.domain)))
      continue;
    const Domain range =
        listed == pbt.mutate.end() ? parameter.domain : listed->second.value_or(parameter.domain);
    const bool is_choice = std::holds_alternative<Choice>(range);
    if (is_choice) choices.push_back(name);
    scales_any = scales_any || !is_choice;
  }
  if (choices.empty() || (scales_any && pbt.factors == Pbt().factors)) return;
  warnings.push_back(fmt::format(
      "PBT's factors do not apply to a choice, so {} can only move to a neighbour in the list; to "
      "scale a number, give it a range in policy.pbt.mutate",
      join(choices)));
}

std::vector<std::string> warnings_about_one(const Study& study, const Topology& node) {
  const std::vector<Resources> requests = possible_requests(study, node);
  const int most_gpus = std::ranges::max(requests, {}, &Resources::gpus).gpus;
  std::vector<std::string> warnings;
  if (most_gpus > 0) warnings = node.notes;
  if (auto warning = dev_shm_warning(node); warning && most_gpus > 1)
    warnings.push_back(std::move(*warning));
  const auto unsized = [](const Gpu& gpu) { return !gpu.memory_bytes; };
  if (study.resources.gpu_memory_bytes > 0 && std::ranges::any_of(node.gpus, unsized)) {
    warnings.emplace_back("the GPUs' memory is not known, so gpu_memory was not checked");
  }
  if (study.resources.memory_bytes > 0 && !node.memory_bytes)
    warnings.emplace_back("the node's memory is not known, so memory was not checked");
  if (study.resources.cpus && !node.cpu_capacity)
    warnings.emplace_back("the node's number of CPUs is not known, so cpus was not checked");
  return warnings;
}

/// Each once, with the nodes that it is about unless those are all.
std::vector<std::string> warnings_about_each(const Study& study, const Nodes& nodes) {
  std::vector<std::string> warnings;
  std::map<std::string, std::vector<std::string>> names;
  for (const Topology& node : nodes) {
    for (const std::string& warning : warnings_about_one(study, node)) {
      if (!names.contains(warning)) warnings.push_back(warning);
      names[warning].push_back(node.name);
    }
  }
  for (std::string& warning : warnings) {
    if (names.at(warning).size() < nodes.size())
      warning = fmt::format("on {}: {}", join(names.at(warning)), warning);
  }
  return warnings;
}

}  // namespace

std::optional<std::string> dev_shm_warning(const Topology& node) {
  // What is in use comes off the free space, so a mount of just the advised size must pass.
  if (!node.dev_shm_bytes || *node.dev_shm_bytes >= kLeastDevShmBytes / 2) return std::nullopt;
  return fmt::format(
      "/dev/shm has {} free, and NCCL fails to start when it runs short; give it {} or more "
      "(for Docker, --shm-size=1g)",
      format_bytes(*node.dev_shm_bytes), format_bytes(kLeastDevShmBytes));
}

std::vector<std::string> warnings_about(const Study& study, const Nodes& nodes) {
  std::vector<std::string> warnings = warnings_about_each(study, nodes);
  if (auto warning = job_usage_warning(is_allocation(nodes)))
    warnings.push_back(std::move(*warning));
  if (std::holds_alternative<Pbt>(study.policy) && study.trials < 2)
    warnings.emplace_back("PBT needs two trials or more to clone any");
  warn_of_space(study, warnings);
  const bool restores =
      std::holds_alternative<Pbt>(study.policy) ||
      (std::holds_alternative<Asha>(study.policy) && std::get<Asha>(study.policy).promote);
  if (restores && !study.stop.iterations && !study.stop.steps) {
    warnings.emplace_back(
        "the policy cannot know which iteration is a trial's last, and may pause or replace it "
        "there; if trials have a fixed length, give it as stop: {iterations: N}");
  }
  if (!abilities_of(study).checkpoints && study.checkpoint.every.value_or(0) > 0)
    warnings.emplace_back(
        "checkpoint.every has no effect on a command, unless checkpoint.path says where it saves");
  if (!study.command.empty())
    std::ranges::move(warnings_about_words(study), std::back_inserter(warnings));
  if (const auto* pbt = std::get_if<Pbt>(&study.policy))
    warn_of_factors(*pbt, study.space, warnings);
  return warnings;
}

}  // namespace corral::detail
