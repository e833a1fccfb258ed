// Optuna has no trial whose parameters change. So each stretch between a trial's exploits becomes a
// trial of its own, and those that earned the trials' scores come first, under the same numbers.

#include <algorithm>
#include <cmath>

#include "app/export/exports.h"
#include "runtime/json.h"
#include "study/store/analysis.h"
#include "tuning/search/axes.h"

namespace corral::detail {
namespace {

using Map = Value::Map;

enum class Operation : std::uint8_t {
  create_study = 0,
  study_user_attribute = 2,
  study_system_attribute = 3,
  create_trial = 4
};
enum class OptunaState : std::uint8_t { running, complete, pruned, failed };

int direction_of(Mode mode) { return mode == Mode::min ? 1 : 2; }

/// A parameter's range in the space, widened to every value that a mutation or an earlier round
/// gave.
class Distribution {
 public:
  Distribution(const Domain* domain, const std::vector<Value>& values) {
    const bool all_numbers = std::ranges::all_of(
        values, [](const Value& value) { return std::isfinite(number_in(value).value_or(NAN)); });
    const auto* choice = domain == nullptr ? nullptr : std::get_if<Choice>(domain);
    if (choice != nullptr) {
      for (const Value& value : choice->values) add_choice(value);
    }
    const bool all_listed = std::ranges::all_of(
        values, [&](const Value& value) { return index_of(value) < choices_.size(); });
    if (!all_numbers || all_listed) {
      for (const Value& value : values) add_choice(value);
      text_ = to_json(
          Map{{"name", "CategoricalDistribution"}, {"attributes", Map{{"choices", choices_}}}});
      return;
    }
    choices_.clear();
    describe_range(domain, values);
  }

  const std::string& text() const { return text_; }

  double internal(const Value& value) const {
    return choices_.empty() ? number_in(value).value_or(0) : static_cast<double>(index_of(value));
  }

 private:
  static Value scalar_of(const Value& value) {
    return value.get_if<Value::List>() != nullptr || value.get_if<Map>() != nullptr ? to_json(value)
                                                                                    : value;
  }

  std::size_t index_of(const Value& value) const {
    const Value scalar = scalar_of(value);
    return std::ranges::find_if(choices_,
                                [&](const Value& each) { return same_value(each, scalar); }) -
           choices_.begin();
  }

  void add_choice(const Value& value) {
    if (index_of(value) == choices_.size()) choices_.push_back(scalar_of(value));
  }

  void describe_range(const Domain* domain, std::vector<Value> values) {
    const bool is_range =
        domain != nullptr && !is_constant(*domain) && !std::holds_alternative<Choice>(*domain);
    if (is_range) values.insert(values.end(), {value_at(*domain, 0), value_at(*domain, 1)});
    const auto [low, high] =
        std::ranges::minmax(values, {}, [](const Value& value) { return number_in(value); });
    const bool whole = std::ranges::all_of(
        values, [](const Value& value) { return value.get_if<std::int64_t>() != nullptr; });
    const auto* integers = is_range ? std::get_if<IntRange>(domain) : nullptr;
    const bool log =
        is_range && number_in(low) > 0 &&
        (std::holds_alternative<LogUniform>(*domain) || (integers != nullptr && integers->log));
    text_ = to_json(Map{
        {"name", whole ? "IntDistribution" : "FloatDistribution"},
        {"attributes",
         Map{{"low", low}, {"high", high}, {"log", log}, {"step", whole ? Value(1) : Value()}}}});
  }

  Value::List choices_;
  std::string text_;
};

struct StretchRecord {
  int trial = 0;
  int exploit = 0;
  std::optional<std::pair<int, int>> parent;
  std::optional<double> began;
  double ended = 0;
  Map values;  ///< Of the study's metric, by iteration.
};

class Journal {
 public:
  explicit Journal(History& history) : history_(history), result_(history.result()) {
    for (const TrialResult& trial : result_.trials)
      stretch(trial.id, history.scoring_exploit(trial.id));
    for (const PastAttempt& attempt : history.attempts())
      note_time(stretch(attempt.trial, 0), attempt.began, /*may_end=*/false);
    for (const PastExploit& exploit : history.exploits()) {
      stretch(exploit.donor.trial, exploit.donor.exploit);
      StretchRecord& begun = stretch(exploit.trial, exploit.number);
      begun.parent = {exploit.donor.trial, exploit.donor.exploit};
      note_time(begun, exploit.time);
    }
    history.each_report([&](const PastReport& report) {
      StretchRecord& own = stretch(report.position.trial, report.position.exploit);
      note_time(own, report.time);
      const auto value = report.metrics.find(result_.metric);
      // Optuna's samplers fail on intermediate values in a study with several objectives.
      if (value != report.metrics.end() && std::isfinite(value->second) &&
          result_.secondary_objectives.empty())
        own.values[std::to_string(report.position.iteration)] = value->second;
    });
    find_distributions();
  }

  void write(const Emit& emit) const {
    const auto record = [&](Operation operation, Map fields) {
      fields.insert({{"op_code", static_cast<int>(operation)}, {"worker_id", "corral"}});
      emit(to_json(fields));
    };
    Value::List names{result_.metric};
    Value::List directions{direction_of(result_.mode)};
    for (const auto& [metric, mode] : result_.secondary_objectives) {
      names.emplace_back(metric);
      directions.emplace_back(direction_of(mode));
    }
    record(Operation::create_study, {{"study_name", result_.name}, {"directions", directions}});
    record(Operation::study_system_attribute,
           {{"study_id", 0}, {"system_attr", Map{{"study:metric_names", names}}}});
    if (const Importance importance = importance_in(history_); !importance.shares.empty()) {
      record(Operation::study_user_attribute,
             {{"study_id", 0}, {"user_attr", Map{{"importance", map_of(importance.shares)}}}});
    }
    for (const StretchRecord& each : stretches_) record(Operation::create_trial, fields_of(each));
  }

 private:
  StretchRecord& stretch(int trial, int exploit) {
    const auto [number, is_new] = numbers_.try_emplace({trial, exploit}, stretches_.size());
    if (is_new) stretches_.push_back({trial, exploit});
    return stretches_[number->second];
  }

  static void note_time(StretchRecord& stretch, double time, bool may_end = true) {
    if (may_end || !stretch.began) stretch.ended = std::max(stretch.ended, time);
    stretch.began = std::min(stretch.began.value_or(time), time);
  }

  /// A constant that never changed is no parameter to Optuna.
  void find_distributions() {
    std::map<std::string, std::vector<Value>> values;
    for (const StretchRecord& each : stretches_) {
      for (auto& [name, value] : parameters_of(each)) values[name].push_back(std::move(value));
    }
    for (const auto& [name, taken] : values) {
      const auto found = history_.space().find(name);
      const Domain* domain = found == history_.space().end() ? nullptr : &found->second.domain;
      if ((domain != nullptr && !is_constant(*domain)) ||
          std::ranges::count(taken, taken[0]) < std::ssize(taken))
        distributions_.try_emplace(name, domain, taken);
    }
  }

  /// A choice among maps is one parameter, and not a group.
  Map parameters_of(const StretchRecord& stretch) const {
    const Config& config = history_.config_of(stretch.trial, stretch.exploit);
    Map parameters = config.flattened();
    for (const auto& entry : history_.space()) {
      if (!config.contains(entry.first)) continue;
      std::erase_if(parameters,
                    [&](const auto& inner) { return inner.first.starts_with(entry.first + "."); });
      parameters[entry.first] = config.get<Value>(entry.first);
    }
    return parameters;
  }

  /// The standing that the trial speaks for. Of a config's repeats only the best does, so that
  /// Optuna ranks by their mean.
  const Standing* own_standing(const TrialResult& trial) const {
    const Standing* standing = history_.standing_of(trial.id);
    return standing != nullptr && standing->trial == trial.id ? standing : nullptr;
  }

  /// One for each objective, or none if any is not finite.
  Value::List values_of(const TrialResult& trial) const {
    if (!trial.score) return {};
    const Standing* standing = own_standing(trial);
    const Metrics& others = standing == nullptr ? trial.values : standing->values;
    Value::List values{standing == nullptr ? *trial.score : standing->value};
    for (const SecondaryObjective& objective : result_.secondary_objectives) {
      const auto value = others.find(objective.metric);
      if (value == others.end() || !std::isfinite(value->second)) return {};
      values.emplace_back(value->second);
    }
    return values;
  }

  /// Optuna's best trials are complete ones, and corral's may have been stopped or still run.
  OptunaState state_of(const TrialResult& trial, bool scoring) const {
    if (!scoring) return OptunaState::pruned;
    const bool has_values = !values_of(trial).empty();
    const Standing* standing = own_standing(trial);
    const bool is_best = result_.best && result_.best->id == trial.id;
    if (has_values && standing != nullptr && (is_best || history_.is_on_front(trial.id)))
      return OptunaState::complete;
    if (trial.state < TrialState::completed) return OptunaState::running;
    if (trial.state == TrialState::stopped) return OptunaState::pruned;
    if (trial.state == TrialState::failed || !has_values) return OptunaState::failed;
    const bool is_whole = standing != nullptr && (result_.repeats == 1 ||
                                                  std::ssize(standing->repeats) == result_.repeats);
    return is_whole ? OptunaState::complete : OptunaState::pruned;
  }

  /// Optuna takes a trial to be feasible if none of these is above 0.
  Value::List violations_of(const TrialResult& trial) const {
    const Standing* standing = own_standing(trial);
    Value::List violations;
    for (const double violation :
         history_.objective().violations(standing == nullptr ? trial.values : standing->values))
      violations.emplace_back(std::isfinite(violation) ? violation : 1);
    return violations;
  }

  void add_repeat(const TrialResult& trial, Map& attributes) const {
    attributes["config_number"] = trial.id / result_.repeats;
    if (trial.score) attributes["score"] = *trial.score;
    if (const Standing* standing = own_standing(trial); standing != nullptr && standing->spread)
      attributes["spread"] = *standing->spread;
  }

  Map fields_of(const StretchRecord& stretch) const {
    const TrialResult& trial = result_.trials[stretch.trial];
    const bool scoring = stretch.exploit == history_.scoring_exploit(trial.id);
    const OptunaState state = state_of(trial, scoring);
    Map attributes{{"corral_trial", trial.id},
                   {"corral_state", scoring ? std::string(to_string(trial.state)) : "replaced"}};
    if (stretch.parent) attributes["parent"] = numbers_.at(*stretch.parent);
    if (scoring && trial.error) attributes["error"] = *trial.error;
    if (result_.repeats > 1) add_repeat(trial, attributes);
    Map params;
    Map distributions;
    for (const auto& [name, value] : parameters_of(stretch)) {
      const auto found = distributions_.find(name);
      if (found == distributions_.end()) {
        attributes["config." + name] = value;
        continue;
      }
      params[name] = found->second.internal(value);
      distributions[name] = found->second.text();
    }
    const double began = stretch.began.value_or(wall_time());
    Map fields{{"study_id", 0},
               {"state", static_cast<int>(state)},
               {"datetime_start", format_time(began, /*utc=*/false)},
               {"params", params},
               {"distributions", distributions},
               {"user_attrs", attributes},
               {"intermediate_values", stretch.values}};
    if (state != OptunaState::running)
      fields["datetime_complete"] = format_time(std::max(began, stretch.ended), /*utc=*/false);
    if (const Value::List values = values_of(trial);
        scoring && !values.empty() &&
        (state == OptunaState::complete || state == OptunaState::pruned))
      fields.insert(values.size() == 1 ? Map::value_type("value", values[0])
                                       : Map::value_type("values", values));
    if (!result_.constraints.empty())
      fields["system_attrs"] = Map{{"constraints", violations_of(trial)}};
    return fields;
  }

  const History& history_;
  const StudyResult& result_;
  std::vector<StretchRecord> stretches_;
  std::map<std::pair<int, int>, std::size_t> numbers_;
  std::map<std::string, Distribution> distributions_;
};

}  // namespace

void export_optuna(History& history, const Emit& emit) { Journal(history).write(emit); }

}  // namespace corral::detail
