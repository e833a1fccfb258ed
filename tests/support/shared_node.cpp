#include "support/shared_node.h"

#include <algorithm>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/overloaded.h"
#include "scheduler/topology/node_choice.h"

namespace corral::test {
namespace {

using namespace detail;

constexpr double kTickSeconds = 0.25;

void require(bool holds, const std::string& promise) {
  if (!holds) throw Error("broken: " + promise);
}

void require_no_overbooking(const Plan& plan) {
  std::map<int, double> shares;
  for (const TrialRecord& trial : plan.trials()) {
    if (!plan.holds_gpus(trial.id)) continue;
    for (const int gpu : trial.gpus)
      require((shares[gpu] += trial.gpu_share) < 1.001, "no share is overbooked");
  }
}

}  // namespace

int SharedNode::start(const Work& work) {
  const auto number = static_cast<int>(reports_.size());
  reports_[number] = 0;
  const Nodes nodes{work.devices ? with_devices(node_, *work.devices) : node_};
  const Study study{.trainable = "t",
                    .metric = "score",
                    .trials = work.trials,
                    .resources = {.gpus = work.gpus,
                                  .require_nvlink = work.require_nvlink,
                                  .gpu_share = work.gpu_share},
                    .stop = {.iterations = work.iterations}};
  const RunClaim identity{.id = std::to_string(number), .user = work.user, .keeps = work.keeps};
  Run& run = runs_
                 .try_emplace(number, Plan(study, {.checkpoints = work.checkpoints}, nodes),
                              Allocator(nodes), FairShare(identity, kMinStay))
                 .first->second;
  run.due.emplace(now_, event::Tick{});
  return number;
}

void SharedNode::pass(double seconds) {
  for (const double end = now_ + seconds; now_ < end; now_ += kTickSeconds) {
    std::multimap<double, int> in_any_order;
    for (const auto& entry : runs_) in_any_order.emplace(random_.unit(), entry.first);
    for (const auto& [draw, number] : in_any_order) {
      advance(number, runs_.at(number));
      if (runs_.at(number).plan.state() != StudyState::running) runs_.erase(number);
    }
  }
}

int SharedNode::gpus_of(int run) const {
  const auto is_leased = [](const NodeCapacity::GpuState& gpu) { return gpu.leases > 0; };
  return static_cast<int>(std::ranges::count_if(runs_.at(run).allocator.node(0).gpus(), is_leased));
}

std::string SharedNode::describe() const {
  std::string text;
  for (const auto& [number, run] : runs_) {
    const RunClaim& claim = run.share.claim();
    std::string held;
    for (const HeldGpu& gpu : claim.held) held += gpu.uuid.back();
    text += fmt::format(
        "\nrun {} of {}: holds [{}] of {}, wants {} by {}, pausing {}, keeps {}, waited {} and {} "
        "s",
        number, claim.user, held, claim.usable.size(), claim.wanted, claim.group_size,
        static_cast<int>(claim.pausing), claim.keeps, now_ - claim.since, now_ - claim.first_since);
  }
  return text;
}

void SharedNode::read_claims(int number, Run& run) const {
  std::vector<RunClaim> others;
  for (const auto& [other, its] : runs_) {
    if (other != number && its.share.claim().wanted > 0) others.push_back(its.share.claim());
  }
  run.share.set_others(others);
}

void SharedNode::advance(int number, Run& run) {
  if (random_.unit() >= staleness_) read_claims(number, run);
  do {
    while (!run.due.empty() && run.due.begin()->first <= now_)
      handle(number, run, run.due.extract(run.due.begin()).mapped());
    place(number, run);
  } while (!run.due.empty() && run.due.begin()->first <= now_);

  for (auto& [trial, attempt] : run.attempts) {
    const auto recall =
        attempt.lease ? run.share.recall_of(attempt.lease->placement().gpus) : std::nullopt;
    if (std::exchange(attempt.recall, recall) != recall)
      run.due.emplace(now_, event::OfAttempt{attempt.id, event::Recalled{recall}});
  }
}

void SharedNode::place(int number, Run& run) {
  run.share.set_demand(run.plan.demand());
  for (Allocator::Decision& decision : run.share.decide(run.allocator, now_)) {
    auto* lease = std::get_if<Lease>(&decision.outcome);
    if (lease == nullptr) continue;
    Attempt& attempt = run.attempts.at(static_cast<int>(decision.request));
    if (is_locked_by_another(number, lease->placement().gpus)) {
      require(staleness_ > 0, "no GPU is given to two runs");
      ++refusals;
      run.share.note_refusal();
      run.allocator.release(std::move(*lease));
      run.allocator.submit(decision.request, run.plan.study().resources);
      read_claims(number, run);
      place(number, run);
      return;
    }
    handle(number, run, event::OfAttempt{attempt.id, event::Placed{lease->placement()}});
    attempt.lease = std::move(*lease);
    require_no_overbooking(run.plan);
    run.due.emplace(now_ + 1, event::OfAttempt{attempt.id, event::Reported{{{"score", 1}}}});
  }
}

void SharedNode::handle(int number, Run& run, const Event& event) {
  const auto* of_attempt = std::get_if<event::OfAttempt>(&event);
  if (of_attempt != nullptr && std::holds_alternative<event::Exited>(of_attempt->what)) {
    auto gone = run.attempts.extract(of_attempt->attempt.trial);
    if (std::optional<Lease>& lease = gone.mapped().lease) run.allocator.release(std::move(*lease));
  }
  const Effects effects = run.plan.on(event, Seconds(now_));
  require(effects.rewinds.empty(), "no work is lost");
  reports_[number] += effects.report ? 1 : 0;
  if (effects.ask) run.due.emplace(now_, event::Suggested{Config()});
  for (const CheckpointRecord& record : effects.checkpoints.to_write)
    run.due.emplace(now_, event::Stored{record.checkpoint});
  for (const Action& action : effects.actions) carry_out(run, action);
}

void SharedNode::carry_out(Run& run, const Action& action) {
  const AttemptId id = action.attempt;
  const auto expect = [&](double seconds, auto what) {
    run.due.emplace(now_ + seconds, event::OfAttempt{id, std::move(what)});
  };
  std::visit(
      Overloaded{
          [&](const action::Load& load) { run.due.emplace(now_, event::Loaded{load.checkpoint}); },
          [&](const action::Start& start) {
            run.attempts.emplace(id.trial, Attempt{id});
            run.allocator.submit(id.trial, start.resources);
          },
          [&](action::Continue) { expect(0.5 + random_.unit(), event::Reported{{{"score", 1}}}); },
          [&](action::Save) { expect(0, event::Saved{}); },
          [&](action::Leave leave) {
            pauses += leave.completed ? 0 : 1;
            expect(kTickSeconds, event::Exited{});
          },
          [](const auto& /*other*/) { require(false, "no trial is killed or restored"); }},
      action.what);
}

bool SharedNode::is_locked_by_another(int number, const std::vector<Gpu>& gpus) const {
  return std::ranges::any_of(runs_, [&](const auto& entry) {
    return entry.first != number && std::ranges::any_of(gpus, [&](const Gpu& gpu) {
             return entry.second.allocator.node(0).state_of(gpu.uuid).leases > 0;
           });
  });
}

}  // namespace corral::test
