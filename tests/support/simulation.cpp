#include "support/simulation.h"

#include <algorithm>

#include "runtime/error.h"
#include "runtime/overloaded.h"
#include "study/kinds/trial_kind.h"

namespace corral::test {
namespace {

using namespace detail;

/// Ends a run wherever it is, as a kill does.
struct DriverKilled : std::exception {};

void require(bool holds, const std::string& promise) {
  if (!holds) throw Error("broken: " + promise);
}

bool lets_train(const Action& action) {
  return std::holds_alternative<action::Start>(action.what) ||
         std::holds_alternative<action::Continue>(action.what) ||
         std::holds_alternative<action::Restore>(action.what);
}

/// The sum of the shares of the running trials on the trial's GPUs, its own included.
double shares_with(const TrialRecord& trial, const std::vector<TrialRecord>& trials) {
  double sum = 0;
  for (const TrialRecord& other : trials) {
    if (other.state == TrialState::running && other.node == trial.node &&
        std::ranges::find_first_of(other.gpus, trial.gpus) != other.gpus.end())
      sum += other.gpu_share;
  }
  return sum;
}

}  // namespace

Simulation::Simulation(Study study, Nodes nodes, Faults faults, Step step)
    : study_(std::move(study)),
      nodes_(std::move(nodes)),
      faults_(std::move(faults)),
      step_(std::move(step)),
      random_(study_.seed) {
  for (std::size_t i = 0; i < nodes_.size(); ++i) nodes_[i].name = std::to_string(i);
}

const std::vector<TrialRecord>& Simulation::run() {
  RunObserver nobody;
  for (StudyState state{}; state != StudyState::finished && state != StudyState::exhausted;) {
    start_driver();
    try {
      Runner(driver_->plan, *this, *this, nobody).run(/*retry_failed=*/false);
      state = driver_->plan.state();
      halts += state == StudyState::died ? 1 : 0;
    } catch (const DriverKilled&) {
      state = StudyState::died;
    }
  }
  for (std::size_t i = 0; i < nodes_.size(); ++i)
    require(driver_->allocator.node(i).idle_gpus() == nodes_[i].gpus,
            "all GPUs are free at the end");
  packing = driver_->plan.packing().summary();
  if (sqlite_) records_ = sqlite_->records();
  require(std::ranges::all_of(records_.trials, &TrialRecord::finished),
          "the store has every trial finished");
  const std::set<CheckpointId> recorded = recorded_checkpoints();
  for (const CheckpointId& id : damaged_) {
    if (!recorded.contains(id)) disk_.erase(id);  // A real run leaves it under another name.
  }
  require(
      std::ranges::equal(recorded, disk_, {}, {}, [](const auto& entry) { return entry.first; }),
      "the disk holds just the checkpoints that the store knows");
  return records_.trials;
}

void Simulation::start_driver() {
  if (uses_sqlite) {
    const bool resumes = folder_.has_value();
    if (!resumes) folder_.emplace();
    sqlite_.emplace(folder_->path(), resumes ? Store::Opening::resume : Store::Opening::create);
    if (resumes) records_ = sqlite_->records();
    sqlite_->begin({study_}, nodes_, records_.trials);
  }
  const std::set<CheckpointId> recorded = recorded_checkpoints();
  std::erase_if(disk_, [&](const auto& entry) { return !recorded.contains(entry.first); });
  driver_.reset(new Driver{.allocator = Allocator(nodes_),  // NOLINT: Driver cannot be moved.
                           .plan = Plan(study_, abilities_of(study_), nodes_, records_),
                           .configs = make_config_source(study_),
                           .trials = records_.trials});
}

std::set<CheckpointId> Simulation::recorded_checkpoints() const {
  std::set<CheckpointId> recorded;
  for (const TrialRecord& trial : records_.trials) {
    for (const CheckpointRecord& record : trial.checkpoints) recorded.insert(record.checkpoint);
  }
  return recorded;
}

// The executor.

/// As in a real run, a batch is gathered before the Plan sees any of it, so its later events may
/// be outdated by what the Plan makes of the earlier ones.
Simulation::Events Simulation::wait() {
  require(++batches_ < 1'000'000, "every study ends");
  Driver& driver = *driver_;
  driver.loaded.clear();
  std::erase_if(driver.memory, [&](const auto& entry) {
    return disk_.contains(entry.first) || !driver.plan.needs_soon(entry.first);
  });
  Events events;
  add_faults(events);
  place(events);
  const bool is_slow = happens(faults_.slow_driver);
  if (!driver.writes.empty() && (driver.due.empty() || happens(0.3)))
    events.push_back(write_next());
  if (!driver.due.empty() && (events.empty() || is_slow)) {
    const Seconds until = driver.due.begin()->first + Seconds(0.2);
    take_due(events);
    while (is_slow && !driver.due.empty() && driver.due.begin()->first < until) take_due(events);
  } else if (events.empty()) {
    require(!driver.attempts.empty() && study_.timeout.iteration, "the study is never stuck");
    driver.now += Seconds(1);
  }
  events.emplace_back(event::Tick{driver.now});
  return events;
}

void Simulation::add_faults(Events& events) {
  Driver& driver = *driver_;
  if (happens(faults_.interrupted)) events.emplace_back(event::WindUp{});
  if (happens(faults_.machine_broken)) driver.machine_is_broken = true;
  if (happens(faults_.trial_stopped)) {
    const int trial = static_cast<int>(random_.index(study_.trials));
    if (trial < std::ssize(driver.plan.trials())) driver.stopped.insert(trial);
    events.emplace(events.begin(), event::StopTrial{trial});
  }
  for (const auto& [trial, ranks] : driver.attempts) {
    if (!ranks.lease || !happens(faults_.recalled)) continue;
    const auto stay = happens(0.8) ? std::optional(Seconds(3 * random_.unit())) : std::nullopt;
    events.emplace_back(event::OfAttempt{ranks.id, event::Recalled{stay}});
  }
  if (happens(faults_.steered)) steer(events);
  if (!happens(faults_.node_lost)) return;
  const std::size_t node = 1 + random_.index(nodes_.size() - 1);
  driver.lost_nodes.insert(node);
  driver.allocator.lose(node);
  for (const auto& [trial, ranks] : driver.attempts) {
    if (ranks.lease && ranks.lease->node() == node)
      expect_exit(ranks.id, Failure{"lost", Failure::Kind::node_lost});
  }
}

void Simulation::steer(Events& events) {
  Steering steering{.study = driver_->plan.study(), .added = {Config()}, .nodes = nodes_};
  ++steering.study.trials;
  steering.study.max_concurrent = 1 + random_.index(8);
  events.emplace(events.begin(), event::Steer{std::make_shared<const Steering>(steering)});
}

void Simulation::shrink(Ranks& ranks, const Resources& resources) {
  ranks.gpu_share = resources.gpu_share;
  ranks.is_measured = false;
  driver_->allocator.revise(ranks.id.trial, resources);
  if (ranks.lease) {
    driver_->allocator.node(ranks.lease->node())
        .shrink(*ranks.lease, resources.gpu_share, resources.memory_bytes);
  }
}

/// Returns false if the step has run out of memory.
bool Simulation::weigh(Ranks& ranks, event::Reported& reported) const {
  if (!gpu_bytes) return true;
  const Config& config = driver_->plan.trials()[ranks.id.trial].config;
  ranks.peak_bytes = std::max(ranks.peak_bytes, gpu_bytes(config, ranks.model.steps + 1));
  if (ranks.is_measured) reported.footprint = {.gpu_bytes = ranks.peak_bytes};
  return static_cast<double>(ranks.peak_bytes) <=
         ranks.gpu_share * static_cast<double>(nodes_[0].gpus[0].memory_bytes.value_or(0));
}

Seconds Simulation::step_time(const Ranks& ranks) {
  if (!crowd_at_full_speed) return Seconds(1 + random_.unit());
  const auto crowd = std::ranges::count_if(driver_->attempts, [&](const auto& entry) {
    return entry.second.lease && ranks.lease &&
           entry.second.lease->placement().gpu_ids() == ranks.lease->placement().gpu_ids();
  });
  const double own_pace = 1 + (ranks.id.trial % 3);
  const double slowdown = std::max(1.0, static_cast<double>(crowd) / *crowd_at_full_speed);
  return Seconds(own_pace * slowdown * (1 + (random_.unit() / 50)));
}

void Simulation::place(Events& events) {
  Driver& driver = *driver_;
  std::vector<Allocator::Decision> decisions = driver.allocator.decide();
  if (!driver.unplaced || decisions.empty()) return;
  Ranks& ranks = driver.attempts.at(*driver.unplaced);
  auto* lease = std::get_if<Lease>(&decisions[0].outcome);
  if (lease == nullptr) {
    events.emplace_back(event::OfAttempt{ranks.id, event::Waiting{"busy"}});
    return;
  }
  const Placement placement = lease->placement();
  ranks.lease = std::move(*lease);
  driver.unplaced.reset();
  most_at_once = std::max(most_at_once, driver.attempts.size());
  events.emplace_back(event::OfAttempt{ranks.id, event::Placed{placement}});
  if (fails_at_once(ranks.id.trial, numbers_of(placement.gpus))) {
    expect_exit(ranks.id, Failure{"failed"});
  } else {
    expect(ranks.id, event::Reported{});
  }
}

bool Simulation::fails_at_once(int trial, const std::vector<int>& gpus) const {
  return Random(study_.seed).branch("bad").branch(trial).unit() < faults_.bad_config ||
         std::ranges::find_first_of(gpus, faults_.faulty_gpus) != gpus.end();
}

bool Simulation::went_with_its_node(CheckpointId id) const {
  return driver_->homes.contains(id) && driver_->lost_nodes.contains(driver_->homes.at(id));
}

Event Simulation::write_next() {
  const auto [id, model] = driver_->writes.front();
  driver_->writes.pop_front();
  if (went_with_its_node(id)) {
    ++checkpoints_lost;
    return event::Lost{id};
  }
  disk_[id] = model;
  driver_->homes.erase(id);
  return event::Stored{id};
}

void Simulation::take_due(Events& events) {
  auto next = driver_->due.extract(driver_->due.begin());
  driver_->now = std::max(driver_->now, next.key());
  Event& event = next.mapped();
  if (auto* of_attempt = std::get_if<event::OfAttempt>(&event)) {
    const bool exits = std::holds_alternative<event::Exited>(of_attempt->what);
    if (!exits && happens(faults_.freeze)) return;
    if (happens(faults_.death)) of_attempt->what = event::Exited{Failure{"killed"}};
    if (driver_->machine_is_broken || happens(faults_.machine_fault))
      of_attempt->what = event::Exited{Failure{"cannot fork", Failure::Kind::machine}};
    play(*of_attempt);
  }
  // A load waits as event::Lost, and its outcome is settled now.
  if (const auto* read = std::get_if<event::Lost>(&event)) event = load(read->checkpoint);
  events.push_back(std::move(event));
}

/// Does what the ranks have done by the time of the event, and fills the event in.
void Simulation::play(event::OfAttempt& event) {
  Driver& driver = *driver_;
  const TrialRecord& trial = driver.plan.trials()[event.attempt.trial];
  Ranks& ranks = driver.attempts.at(trial.id);
  auto* reported = std::get_if<event::Reported>(&event.what);
  if (reported != nullptr && !weigh(ranks, *reported)) {
    ++out_of_memory;
    reported = nullptr;
    event.what = event::Exited{Failure{"out of memory", Failure::Kind::out_of_memory}};
  }
  if (reported != nullptr && ranks.model.steps == loop_length) {
    require(++ranks.model.returns == 1, "no final state is trained or restored");
    event.what = event::Returned{};
  } else if (reported != nullptr) {
    require(!driver.plan.abilities().checkpoints || ranks.model.steps == trial.iterations,
            "the records count the model's steps");
    ++ranks.model.steps;
    reported->metrics =
        step_ ? step_(trial.id, trial.config, ranks.model) : Metrics{{"score", random_.unit()}};
    reported->went_on =
        ranks.permit.covers(ranks.model.steps, reported->metrics.contains(study_.metric)) &&
        happens(faults_.went_on);
    if (reported->went_on) {
      ++reports_not_awaited;
      expect(ranks.id, event::Reported{});
    }
  } else if (const auto* exited = std::get_if<event::Exited>(&event.what)) {
    if (ranks.lease) driver.allocator.release(std::move(*ranks.lease), exited->failure.has_value());
    driver.attempts.erase(trial.id);
  } else if (happens(skipped_saves)) {
    event.what = event::Saved{.empty = true};
  } else if (ranks.lease) {
    if (damaged_.erase(ranks.saving) > 0) disk_.erase(ranks.saving);
    driver.memory[ranks.saving] = ranks.model;
    driver.homes[ranks.saving] = ranks.lease->node();
  }
}

Event Simulation::load(CheckpointId id) {
  Driver& driver = *driver_;
  if (went_with_its_node(id)) return event::Lost{id};
  if (driver.memory.contains(id)) {
    driver.loaded[id] = driver.memory.at(id);
    return event::Loaded{id};
  }
  if (happens(faults_.unreadable)) return event::WindUp{event::WindUp::Cause::fault, "unreadable"};
  if (happens(faults_.damage)) damaged_.insert(id);
  if (damaged_.contains(id) || !disk_.contains(id)) return event::Lost{id};
  driver.loaded[id] = disk_.at(id);
  return event::Loaded{id};
}

void Simulation::carry_out(const Effects& effects) {
  Driver& driver = *driver_;
  require(driver.uncommitted.empty(), "nothing is acted on before it is stored");
  for (const CheckpointRecord& record : effects.checkpoints.to_write) {
    require(driver.memory.contains(record.checkpoint), "only what is in memory is written");
    driver.writes.emplace_back(record.checkpoint, driver.memory.at(record.checkpoint));
  }
  for (const CheckpointId& id : effects.checkpoints.to_delete) {
    std::erase_if(driver.writes, [&](const auto& write) { return write.first == id; });
    disk_.erase(id);
  }
  for (const GpuId& gpu : effects.to_set_aside) {
    set_aside.insert(gpu.uuid);
    // Other histories count on all of their GPUs.
    if (!faults_.faulty_gpus.empty())
      driver.allocator.node(0).set_aside({gpu.uuid, GpuFault::Kind::faulty, "is faulty"});
  }
  if (effects.crowd_limit) driver.allocator.limit_leases_on_a_gpu(*effects.crowd_limit);
  for (const Action& action : effects.actions) carry_out(action);
  for (const Observation& observation : effects.to_tell)
    driver.configs.tell(observations.emplace_back(observation));
  if (effects.ask_with) driver.configs.try_next(*effects.ask_with);
  if (effects.ask)
    driver.due.emplace(driver.now, event::Suggested{driver.configs.ask(*effects.ask)});
}

void Simulation::carry_out(const Action& action) {
  Driver& driver = *driver_;
  const AttemptId id = action.attempt;
  const auto model_of = [&](const action::Restore& state) {
    return state.checkpoint ? driver.loaded.at(*state.checkpoint) : Model();
  };
  if (const auto* load = std::get_if<action::Load>(&action.what)) {
    const CheckpointId wanted = load->checkpoint;
    require(
        driver.memory.contains(wanted) || disk_.contains(wanted) || !driver.plan.needs_soon(wanted),
        "a checkpoint that is needed is kept");
    driver.due.emplace(driver.now + Seconds(random_.unit() / 10), event::Lost{wanted});
    return;
  }
  if (const auto* start = std::get_if<action::Start>(&action.what)) {
    require(!driver.unplaced, "one request is open at a time");
    Ranks ranks{.id = id,
                .model = model_of(start->state),
                .gpu_share = start->resources.gpu_share,
                .is_measured = start->is_measured};
    require(driver.attempts.emplace(id.trial, std::move(ranks)).second,
            "no trial runs twice at once");
    driver.unplaced = id.trial;
    driver.allocator.submit(id.trial, start->resources, {.avoided = start->avoided_gpus});
    return;
  }
  const auto found = driver.attempts.find(id.trial);
  if (found == driver.attempts.end() || found->second.id != id) return;
  Ranks& ranks = found->second;
  if (ranks.lease && driver.lost_nodes.contains(ranks.lease->node())) return;  // Its exit is due.
  std::visit(
      Overloaded{[&](const action::Kill& kill) { expect_exit(id, kill.cause); },
                 [&](action::Save save) {
                   ranks.saving = save.checkpoint;
                   expect(id, event::Saved{});
                 },
                 [&](const action::Shrink& shrink) { this->shrink(ranks, shrink.resources); },
                 [&](action::Continue go_on) {
                   ranks.permit = go_on.permit;
                   expect(id, event::Reported{});
                 },
                 [&](const action::Restore& state) {
                   ranks.model = model_of(state);
                   ranks.permit = {};
                   expect(id, event::Reported{});
                 },
                 [&](const auto& /*leave_or_terminate*/) { expect_exit(id, std::nullopt); }},
      action.what);
}

void Simulation::expect(AttemptId id, AttemptEvent what) {
  auto* reported = std::get_if<event::Reported>(&what);
  const Seconds time = reported == nullptr
                           ? Seconds(random_.unit() / 10)
                           : reported->worked = step_time(driver_->attempts.at(id.trial));
  driver_->due.emplace(driver_->now + time, event::OfAttempt{id, std::move(what)});
}

/// Nothing else comes of the attempt.
void Simulation::expect_exit(AttemptId id, std::optional<Failure> failure) {
  if (driver_->unplaced == id.trial) {
    driver_->allocator.withdraw(id.trial);
    driver_->unplaced.reset();
  }
  std::erase_if(driver_->due, [&](const auto& entry) {
    const auto* event = std::get_if<event::OfAttempt>(&entry.second);
    return event != nullptr && event->attempt == id;
  });
  expect(id, event::Exited{std::move(failure)});
}

// The record store. As the real one does, it takes only what the effects name.

void Simulation::each_report(const std::function<void(const ReportRecord&)>& take) {
  if (!sqlite_) {
    std::ranges::for_each(standing_reports_, take);
    return;
  }
  auto expected = standing_reports_.begin();
  sqlite_->each_report([&](const ReportRecord& report) {
    require(expected != standing_reports_.end() && report.position == expected->position &&
                report.config == expected->config,
            "the store gives each standing report back, with its config");
    ++expected;
    take(report);
  });
  require(expected == standing_reports_.end(), "the store loses no report");
}

void Simulation::add(const Effects& effects, const std::vector<TrialRecord>& trials) {
  if (sqlite_) sqlite_->add(effects, trials);
  std::vector<TrialRecord>& added = driver_->trials;
  added.resize(trials.size());
  for (const int id : effects.changed_trials) {
    TrialRecord& before = added[id];
    TrialRecord after = trials[id];
    const bool is_refunded =
        before.state == TrialState::failed && after.free_retries > before.free_retries;
    require(!before.finished() || is_refunded ||
                (after.state == before.state && after.position() == before.position()),
            "a finished trial runs again only if its failure is put down to a GPU");
    after.checkpoints = std::move(before.checkpoints);
    after.closing_as.reset();
    before = std::move(after);
  }
  for (const int id : effects.checkpoints.changed_trials) {
    added[id].checkpoints = trials[id].checkpoints;
    std::erase_if(added[id].checkpoints, std::not_fn(&CheckpointRecord::durable));
  }
  if (const auto placed = effects.placed)
    require(shares_with(added[*placed], added) < 1.001, "no GPU is overbooked");
  for (const Action& action : effects.actions) {
    require(!lets_train(action) || !driver_->stopped.contains(action.attempt.trial),
            "a trial that the user stopped trains no more");
  }
  driver_->uncommitted.push_back(effects);
}

void Simulation::commit() {
  if (happens(faults_.driver_killed)) throw DriverKilled();
  if (sqlite_) sqlite_->commit();
  records_.trials.resize(driver_->trials.size());
  for (const Effects& effects : std::exchange(driver_->uncommitted, {})) {
    for (const auto* changed : {&effects.changed_trials, &effects.checkpoints.changed_trials}) {
      for (const int id : *changed) records_.trials[id] = driver_->trials[id];
    }
    for (const CheckpointId& back : effects.rewinds) {
      std::erase_if(standing_reports_, [&](const ReportRecord& report) {
        return report.position.trial == back.trial && report.position > back;
      });
    }
    if (effects.steered) study_ = effects.steered->study;
    if (const auto& report = effects.report)
      standing_reports_.push_back(reports.emplace_back(*report));
    exploits.insert(exploits.end(), effects.exploits.begin(), effects.exploits.end());
  }
  if (happens(faults_.driver_killed / 4)) throw DriverKilled();  // With nothing carried out.
}

void Simulation::end(StudyState state) {
  if (sqlite_) sqlite_->end(state);
}

}  // namespace corral::test
