#include "support/simulation.h"

#include <algorithm>

#include "runtime/error.h"
#include "runtime/overloaded.h"

namespace corral::test {
namespace {

using namespace detail;

void require(bool holds, const std::string& promise) {
  if (!holds) throw Error("broken: " + promise);
}

}  // namespace

Simulation::Simulation(PlanSpec spec, Nodes nodes, Faults faults, Step step)
    : spec_(std::move(spec)),
      nodes_(std::move(nodes)),
      faults_(faults),
      step_(std::move(step)),
      random_(spec_.seed) {
  for (std::size_t i = 0; i < nodes_.size(); ++i) nodes_[i].name = std::to_string(i);
}

const std::vector<TrialRecord>& Simulation::run() {
  start_driver();
  for (int events = 0;
       plan_->state() != StudyState::finished && plan_->state() != StudyState::exhausted;
       ++events) {
    require(events < 1'000'000, "every study ends");
    if (plan_->state() != StudyState::running || happens(faults_.driver_killed)) {
      start_driver();
    } else if (happens(faults_.interrupted)) {
      apply(plan_->wind_up(StudyState::interrupted, now_));
    } else if (faults_.trial_stopped > 0 && happens(faults_.trial_stopped)) {
      stop(static_cast<int>(random_.index(spec_.trials)));
    } else if (faults_.node_lost > 0 && happens(faults_.node_lost)) {
      lose(1 + random_.index(nodes_.size() - 1));
    } else {
      advance();
    }
  }
  for (std::size_t i = 0; i < nodes_.size(); ++i)
    require(allocator_->node(i).idle_gpus() == nodes_[i].gpus, "all GPUs are free at the end");
  std::set<CheckpointId> recorded;
  for (const TrialRecord& trial : store_.trials) {
    require(trial.finished(), "the store has every trial finished");
    for (const CheckpointRecord& save : trial.checkpoints) recorded.insert(save.checkpoint);
  }
  require(
      std::ranges::equal(recorded, disk_, {}, {}, [](const auto& entry) { return entry.first; }),
      "the disk holds just the checkpoints that the store knows");
  return store_.trials;
}

void Simulation::start_driver() {
  requested_.reset();
  running_.clear();
  due_.clear();
  memory_.clear();
  homes_.clear();
  lost_.clear();
  writes_.clear();
  now_ = {};
  stopped_.clear();
  allocator_ = std::make_unique<Allocator>(nodes_);
  plan_ = std::make_unique<Plan>(spec_, nodes_, store_);
  apply(plan_->reopen(/*retry_failed=*/false));
  for (const ReportRecord& report : standing_reports_) plan_->recall(report);
  apply(plan_->begin());
}

void Simulation::stop(int trial) {
  if (trial < std::ssize(plan_->trials())) stopped_.insert(trial);
  apply(plan_->stop(trial, now_));
}

void Simulation::lose(std::size_t node) {
  lost_.insert(node);
  allocator_->lose(node);
  for (const auto& entry : running_) {
    if (entry.second.lease.node() != node) continue;
    std::erase_if(due_, [&](const auto& due) { return due.second.first == entry.second.id; });
    expect(entry.second.id, event::Exited{Failure{"lost", Failure::Kind::node_lost}});
  }
}

bool Simulation::went_with_its_node(CheckpointId id) const {
  return homes_.contains(id) && lost_.contains(homes_.at(id));
}

void Simulation::write_next() {
  const auto [id, model] = writes_.front();
  writes_.pop_front();
  if (went_with_its_node(id)) {
    ++checkpoints_lost;
    apply(plan_->lost(id));
    apply(plan_->tick(now_));
    return;
  }
  disk_[id] = model;
  homes_.erase(id);
  apply(plan_->stored(id));
}

void Simulation::advance() {
  place();
  if (!writes_.empty() && (due_.empty() || happens(0.3))) {
    write_next();
  } else if (due_.empty()) {
    require(!running_.empty() && spec_.timeout.iteration, "the study is never stuck");
    apply(plan_->tick(now_ += Seconds(1)));
  } else {
    auto next = due_.extract(due_.begin());
    now_ = std::max(now_, next.key());
    auto [id, event] = std::move(next.mapped());
    const bool exits = std::holds_alternative<event::Exited>(event);
    if (!exits && happens(faults_.freeze)) return;
    deliver(id, happens(faults_.death) ? event::Exited{Failure{"killed"}} : std::move(event));
    apply(plan_->tick(now_));
  }
}

void Simulation::place() {
  for (auto decisions = allocator_->decide(); requested_ && !decisions.empty();
       decisions = allocator_->decide()) {
    auto [id, model] = *requested_;
    auto* lease = std::get_if<Lease>(&decisions[0].outcome);
    if (lease == nullptr) {
      apply(plan_->on(id, event::Waiting{"busy"}, now_));
      continue;
    }
    const std::vector<int> gpus = numbers_of(lease->placement().gpus);
    const std::string node = lease->placement().node;
    for (const TrialRecord& other : store_.trials) {
      require(other.state != TrialState::running || other.node != node ||
                  std::ranges::find_first_of(gpus, other.gpus) == gpus.end(),
              "no GPU is overbooked");
    }
    const std::vector<GpuId> ids = lease->placement().gpu_ids();
    requested_.reset();
    running_.emplace(id.trial, Ranks{id, std::move(*lease), std::move(model)});
    most_at_once = std::max(most_at_once, running_.size());
    expect(id, fails_at_once(id.trial, gpus) ? Event(event::Exited{Failure{"failed"}})
                                             : event::Reported{});
    apply(plan_->on(id, event::Placed{gpus, node, ids}, now_));
  }
}

bool Simulation::fails_at_once(int trial, const std::vector<int>& gpus) const {
  return Random(spec_.seed).branch("bad").branch(trial).unit() < faults_.bad_config ||
         std::ranges::find_first_of(gpus, faults_.faulty_gpus) != gpus.end();
}

void Simulation::expect(AttemptId id, Event event) {
  const double seconds =
      std::holds_alternative<event::Reported>(event) ? 1 + random_.unit() : random_.unit() / 10;
  due_.emplace(now_ + Seconds(seconds), std::pair(id, std::move(event)));
}

void Simulation::deliver(AttemptId id, Event event) {
  const TrialRecord& trial = plan_->trials()[id.trial];
  auto* reported = std::get_if<event::Reported>(&event);
  if (reported != nullptr && running_.at(id.trial).model.steps == loop_length) {
    require(++running_.at(id.trial).model.returns == 1, "no final state is trained or restored");
    event = event::Returned{};
  } else if (reported != nullptr) {
    Model& model = running_.at(id.trial).model;
    require(!spec_.can_save || model.steps == trial.iterations,
            "the records count the model's steps");
    ++model.steps;
    reported->metrics =
        step_ ? step_(id.trial, trial.config, model) : Metrics{{"score", random_.unit()}};
  } else if (std::holds_alternative<event::Saved>(event)) {
    const CheckpointId checkpoint = plan_->next_checkpoint(id.trial);
    memory_[checkpoint] = running_.at(id.trial).model;
    homes_[checkpoint] = running_.at(id.trial).lease.node();
  } else if (auto ranks = running_.extract(id.trial)) {
    allocator_->release(std::move(ranks.mapped().lease),
                        std::get<event::Exited>(event).failure.has_value());
  }
  apply(plan_->on(id, event, now_));
}

void Simulation::apply(const Effects& decisions) {
  commit(decisions);
  for (const CheckpointRecord& save : decisions.to_write) {
    require(memory_.contains(save.checkpoint), "only what is in memory is written");
    writes_.emplace_back(save.checkpoint, memory_.at(save.checkpoint));
  }
  for (const CheckpointId& id : decisions.to_delete) {
    std::erase_if(writes_, [&](const auto& write) { return write.first == id; });
    disk_.erase(id);
  }
  std::erase_if(memory_, [&](const auto& entry) {
    return disk_.contains(entry.first) || !plan_->checkpoints().is_wanted_at_hand(entry.first);
  });
  for (const GpuId& gpu : decisions.to_set_aside) {
    set_aside.insert(gpu.uuid);
    // Other histories count on all of their GPUs.
    if (!faults_.faulty_gpus.empty())
      allocator_->node(0).set_aside({gpu.uuid, GpuFault::Kind::faulty, "is faulty"});
  }
  for (const Action& action : decisions.actions) carry_out(action);
}

/// As the store does, it takes only what the decisions name.
void Simulation::commit(const Effects& decisions) {
  store_.trials.resize(plan_->trials().size());
  for (const int id : decisions.changed_trials) {
    TrialRecord& stored = store_.trials[id];
    TrialRecord changed = plan_->trials()[id];
    const bool is_refunded =
        stored.state == TrialState::failed && changed.free_retries > stored.free_retries;
    require(!stored.finished() || is_refunded ||
                (changed.state == stored.state && changed.position() == stored.position()),
            "a finished trial runs again only if its failure is put down to a GPU");
    changed.checkpoints = std::move(stored.checkpoints);
    changed.closing_as.reset();
    stored = std::move(changed);
  }
  for (const int id : decisions.changed_checkpoints) {
    store_.trials[id].checkpoints = plan_->trials()[id].checkpoints;
    std::erase_if(store_.trials[id].checkpoints, std::not_fn(&CheckpointRecord::durable));
  }
  for (const CheckpointId& back : decisions.rewinds) {
    std::erase_if(standing_reports_, [&](const ReportRecord& report) {
      return report.position.trial == back.trial && report.position > back;
    });
  }
  if (decisions.report) standing_reports_.push_back(reports.emplace_back(*decisions.report));
  exploits.insert(exploits.end(), decisions.exploits.begin(), decisions.exploits.end());
  store_.exploits = static_cast<int>(exploits.size());
}

void Simulation::carry_out(const Action& action) {
  const AttemptId id = action.attempt;
  const bool trains_on = std::holds_alternative<action::Start>(action.what) ||
                         std::holds_alternative<action::Continue>(action.what) ||
                         std::holds_alternative<action::Restore>(action.what);
  require(!trains_on || !stopped_.contains(id.trial),
          "a trial that the user stopped trains no more");
  if (running_.contains(id.trial) && lost_.contains(running_.at(id.trial).lease.node())) {
    if (std::holds_alternative<action::Restore>(action.what)) starting_model(id.trial);
    return;  // Its exit is due already.
  }
  const auto end = [&](std::optional<Failure> failure) {
    if (requested_ && requested_->first == id) {
      allocator_->withdraw(id.trial);
      requested_.reset();
    }
    std::erase_if(due_, [&](const auto& entry) { return entry.second.first == id; });
    expect(id, event::Exited{std::move(failure)});
  };
  std::visit(Overloaded{[&](action::Start) {
                          require(!running_.contains(id.trial) && !requested_,
                                  "no trial runs twice at once");
                          requested_ = {id, starting_model(id.trial)};
                          allocator_->submit(id.trial, plan_->request_of(id.trial),
                                             {.avoided = plan_->gpus_avoided_by(id.trial)});
                        },
                        [&](const action::Kill& kill) { end(kill.cause); },
                        [&](action::Terminate) { end(std::nullopt); },
                        [&](action::Leave) { end(std::nullopt); },
                        [&](action::Save) { expect(id, event::Saved{}); },
                        [&](action::Continue) { expect(id, event::Reported{}); },
                        [&](action::Restore) {
                          running_.at(id.trial).model = starting_model(id.trial);
                          expect(id, event::Reported{});
                        }},
             action.what);
}

Model Simulation::starting_model(int trial) {
  for (apply(plan_->go_back(trial)); !plan_->trials()[trial].checkpoints.empty();
       apply(plan_->go_back(trial))) {
    const CheckpointId id = plan_->trials()[trial].checkpoints.back().checkpoint;
    if (!went_with_its_node(id)) {
      if (memory_.contains(id)) return memory_.at(id);
      require(disk_.contains(id), "a checkpoint that is needed is kept");
      if (!happens(faults_.damage)) return disk_.at(id);
      disk_.erase(id);
    }
    apply(plan_->lost(id));
  }
  return {};
}

}  // namespace corral::test
