#include "study/spec/objective_keys.h"

#include <cmath>
#include <set>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "study/spec/validation.h"

namespace corral::detail {
namespace {

constexpr int kLongestMean = 100;

/// One value, or a list of several.
Value one_or_list(Value::List values) {
  return values.size() == 1 ? values[0] : Value(std::move(values));
}

Key metric_key(Study& study) {
  const auto read = [&study](const Setting& given) {
    const std::vector<Setting> names = given.one_or_items();
    if (names.empty()) return;
    study.metric = names[0].text();
    for (std::size_t i = 1; i < names.size(); ++i)
      study.secondary_objectives.push_back({names[i].text()});
  };
  const auto write = [&study] {
    Value::List names{study.metric};
    for (const SecondaryObjective& objective : study.secondary_objectives)
      names.emplace_back(objective.metric);
    return one_or_list(std::move(names));
  };
  return {"metric", read, write};
}

/// It is read after `metric`.
Key mode_key(Study& study) {
  const auto each_mode = [&study] {
    std::vector<Mode*> modes{&study.mode};
    for (SecondaryObjective& objective : study.secondary_objectives)
      modes.push_back(&objective.mode);
    return modes;
  };
  const auto read = [each_mode](const Setting& given) {
    const std::vector<Setting> words = given.one_or_items();
    const std::vector<Mode*> modes = each_mode();
    if (words.size() != modes.size()) {
      given.fail(fmt::format("there {} {}, so give min or max for each, as in [max, min]",
                             modes.size() == 1 ? "is" : "are",
                             count_of(std::ssize(modes), "metric")));
    }
    for (std::size_t i = 0; i < modes.size(); ++i)
      *modes[i] = words[i].one_of({"min", "max"}) == "min" ? Mode::min : Mode::max;
  };
  const auto write = [each_mode] {
    Value::List words;
    for (const Mode* mode : each_mode()) words.emplace_back(*mode == Mode::min ? "min" : "max");
    return one_or_list(std::move(words));
  };
  // A wrong default would run the whole study backwards.
  return required({"mode", read, write}, "mode: missing; write 'mode: min' or 'mode: max'");
}

/// A word, or {mean_of_last: N}.
Key judge_by_key(Study& study) {
  const Key word =
      word_key("judge_by", study.judge_by, {{"last", JudgeBy::last}, {"best", JudgeBy::best}});
  const Key mean = map_key("judge_by", {plain_key("mean_of_last", study.mean_of_last)});
  return {"judge_by",
          [word, mean](const Setting& given) { (given.is_map() ? mean : word).read(given); },
          [word, mean, &study] { return (study.mean_of_last == 1 ? word : mean).write(); }};
}

Keys bounds_keys(Bounds& bounds) {
  return {plain_key("min", bounds.min), plain_key("max", bounds.max)};
}

Key constraints_key(std::map<std::string, Bounds>& constraints) {
  const auto read = [&constraints](const Setting& given) {
    for (const Setting& entry : given.entries()) {
      if (given.find(entry.name()) == nullptr) continue;  // As after --set constraints.NAME=null.
      if (!entry.is_map()) entry.fail("give its bounds, as in {max: 20} or {min: 0.5, max: 2}");
      read_keys(entry, bounds_keys(constraints[entry.name()]));
    }
  };
  const auto write = [&constraints]() -> std::optional<Value> {
    Value::Map all;
    for (auto& [name, bounds] : constraints) all[name] = write_keys(bounds_keys(bounds));
    return all.empty() ? std::nullopt : std::optional(all);
  };
  return {"constraints", read, write};
}

Key repeats_key(int& repeats) {
  Key key = plain_key("repeats", repeats);
  key.write = [&repeats] { return repeats == 1 ? std::nullopt : std::optional<Value>(repeats); };
  return key;
}

void validate_bounds(const Bounds& bounds) {
  if (!bounds.min && !bounds.max) throw InvalidInput("give it a min, a max or both");
  if (!std::isfinite(bounds.min.value_or(0)) || !std::isfinite(bounds.max.value_or(0)))
    throw InvalidInput("a bound must be a finite number");
  if (bounds.min.value_or(-HUGE_VAL) > bounds.max.value_or(HUGE_VAL))
    throw InvalidInput("its min is above its max, so no trial could meet it");
}

}  // namespace

Keys objective_keys(Study& study) {
  return {metric_key(study), mode_key(study), judge_by_key(study),
          constraints_key(study.constraints), repeats_key(study.repeats)};
}

void validate_objectives(const Study& study) {
  require_key(!study.metric.empty(), "metric",
              "missing; name the reported value to optimise, such as loss");
  std::set<std::string> names{study.metric};
  for (const SecondaryObjective& objective : study.secondary_objectives) {
    require_key(!objective.metric.empty() && names.insert(objective.metric).second, "metric",
                "name each objective once");
  }
  for (const auto& constraint : study.constraints)
    check_key("constraints." + constraint.first, [&] { validate_bounds(constraint.second); });
  require_key(study.mean_of_last >= 1 && study.mean_of_last <= kLongestMean, "judge_by",
              fmt::format("mean_of_last must be from 1 to {}", kLongestMean));
  require_key(study.mean_of_last == 1 || study.judge_by == JudgeBy::last, "judge_by",
              "a mean of the last reports cannot go with judging by the best one");
  require_key(study.repeats >= 1, "repeats", "must be 1 or more");
  require_key(study.trials <= kMaxTrials / study.repeats, "repeats",
              fmt::format("trials times repeats must be {} at most", kMaxTrials));
  require_key(study.repeats == 1 || !(std::holds_alternative<Pbt>(study.policy) ||
                                      std::holds_alternative<Replay>(study.policy)),
              "repeats",
              "this policy changes a trial's config as it trains, so there is none to repeat; run "
              "the study again with another seed");
}

}  // namespace corral::detail
