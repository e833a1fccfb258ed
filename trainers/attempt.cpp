#include "trainers/attempt.h"

#include <algorithm>

#include <fmt/core.h>

#include "actors/rank.h"
#include "corral/this_actor.h"
#include "runtime/error.h"
#include "runtime/process/child.h"
#include "runtime/text.h"
#include "scheduler/placement/gpu_share.h"

namespace corral::detail {
namespace {

/// How long ranks may use a Permit. So a stop is heard at most this much later than without, and
/// an iteration that takes longer, beside which the wait costs little, is always waited at.
constexpr Seconds kPermitLasts{0.02};

/// A crash can lose reports that were not waited at. A trial that makes no more than this many
/// would gain next to nothing for that.
constexpr std::int64_t kReportsAlwaysAwaited = 50;

/// Whether `key`, or a group that contains it, is among `keys_read`.
bool covers(const std::set<std::string>& keys_read, const std::string& key) {
  return std::ranges::any_of(keys_read, [&](const std::string& read) {
    return key == read || key.starts_with(read + ".");
  });
}

}  // namespace

void refuse_shared_gpus(const Trial& trial) {
  const int gpus = static_cast<int>(this_actor::gpus().size());
  // With NCCL_HOSTID set, each rank can claim a host of its own, and NCCL lets them share a GPU.
  // Tests use that.
  if (gpus == 0 || trial.world_size() <= gpus || get_env("NCCL_HOSTID")) return;
  throw InvalidInput(
      fmt::format("{} data-parallel ranks would share {}, and NCCL needs a GPU for each; lower "
                  "ranks, or raise gpus",
                  trial.world_size(), count_of(gpus, "GPU")));
}

Attempt::Attempt(AttemptSpec spec, Handle<ReportService> reports, RankServices& services)
    : spec_(std::move(spec)),
      folder_(spec_.folder),
      reports_(std::move(reports)),
      services_(services),
      device_(this_actor::device()) {
  if (spec_.is_measured) meter_.emplace(current_rank().placement);
  open_start_checkpoint();
}

void Attempt::run(const TrainFunction& train) {
  Trial trial(*this);
  do {
    exit_.reset();
    swallowed_ = 0;
    tracked_.clear();
    configure_ = nullptr;
    iteration_began_ = Clock::now();
    try {
      train(trial);
      if (!exit_) collective().meet(HostCollective::Step::finish);
    } catch (const Unwind&) {  // NOLINT(bugprone-empty-catch): exit_ says why.
    } catch (...) {
      settle();
      throw;
    }
    settle();
    release_held();
    end_helpers();
  } while (exit_ == Exit::restart);
}

void Attempt::settle() const {
  if (unawaited_) wait(std::vector{*unawaited_}, 1);
  if (filling_.valid()) filling_.wait();
}

const std::filesystem::path& Attempt::folder() {
  const std::scoped_lock lock(locations_mutex_);
  return *locations_.insert(folder_.location()).first;
}

void Attempt::hold_until_all_leave(std::shared_ptr<void> resource) {
  services_.held.push_back(std::move(resource));
}

void Attempt::release_held() {
  if (!services_.held.empty()) collective().meet(HostCollective::Step::finish);
  services_.held.clear();
  collective().reuse_shared();
}

/// Rank 0 asks the driver at most once per period, and waits for the answer only as long as an idle
/// driver needs. A later call picks up a late answer.
bool Attempt::stop_requested() {
  constexpr Seconds kPeriod{0.05};
  constexpr Seconds kRoundTrip{0.001};
  if (collective().rank() == 0 && !stop_answer_ && Clock::now() >= next_stop_question_) {
    stop_answer_ = reports_.call<&ReportService::must_stop>(spec_.trial);
    next_stop_question_ = deadline_after(kPeriod);
    wait(std::vector{*stop_answer_}, 1, kRoundTrip);
  }
  const bool answered = stop_answer_ && stop_answer_->ready();
  const bool requested = answered && stop_answer_->get();
  if (answered && !requested) stop_answer_.reset();
  if (requested) permit_ = {};  // The stop is promised for the next report.
  return collective().any(requested);
}

Ref Attempt::shared(const std::string& name, const std::function<Ref(Endpoint&)>& pack) {
  // Each node loads its own copy, so that the value is in local memory and survives the loss of
  // another node.
  const std::string key = current_rank().placement.node + "/" + name;
  Ref value = reports_.call<&ReportService::ask_shared>(key, spec_.trial).get();
  if (value) return value;
  const auto give = [&] {
    reports_.call<&ReportService::give_shared>(key, spec_.trial, value).get();
  };
  try {
    value = pack(Access::ref_of(reports_)->endpoint());
  } catch (...) {
    give();
    throw;
  }
  give();
  return value;
}

void Attempt::track(TrackedState state) {
  if (restored_) state.load(*restored_);
  tracked_.push_back(std::move(state));
  iteration_began_ = Clock::now();
}

void Attempt::configure_with(std::function<void(const Config&)> configure) {
  configure_ = std::move(configure);
  configured_keys_ = ConfigReads::of(spec_.start.config, configure_);
  iteration_began_ = Clock::now();
}

void Attempt::govern(GpuAllocator allocator) {
  allocator_ = std::move(allocator);
  cap_memory();
}

void Attempt::cap_memory() const {
  const Placement& placement = current_rank().placement;
  if (allocator_ && spec_.gpu_share < 1)
    allocator_->cap(memory_fraction(spec_.gpu_share, placement.gpus.at(0), collective().size()));
}

void Attempt::measure() {
  if (meter_) meter_->read(allocator_ ? allocator_->use() : AllocatorUse());
}

void Attempt::report(const Metrics& metrics, bool last) {
  if (exit_) unwind_again(*exit_);
  restored_.reset();
  // Ranks that never report and never exchange anything cannot be told from slow ones. The common
  // mistake is to let only rank 0 report, so only rank 0's first report has a timeout.
  const bool may_be_alone = collective().rank() == 0 && iteration_ == 0;
  const bool waits = collective().meet(
      HostCollective::Step::report, /*vote=*/last || !has_permit(metrics),
      may_be_alone ? deadline_after(duration_from_env("CORRAL_FIRST_REPORT_TIMEOUT", Seconds(30)))
                   : kNever);
  collective().set_reports(++iteration_);
  ++reports_made_;
  const Seconds worked = Clock::now() - iteration_began_;
  measure();
  RankReport report{.metrics = collective().rank() == 0 ? metrics : Metrics(),
                    .last = last,
                    .worked = worked,
                    .went_on = !waits};
  if (waits) {
    apply_verdict(submit(std::move(report)));
  } else if (collective().rank() == 0) {
    unawaited_ = send(std::move(report));
  }
  iteration_began_ = Clock::now();
}

/// For the report that is about to be made.
bool Attempt::has_permit(const Metrics& metrics) const {
  const bool is_scored = collective().rank() == 0 && metrics.contains(spec_.metric);
  return reports_made_ >= kReportsAlwaysAwaited && permit_.covers(iteration_ + 1, is_scored) &&
         Clock::now() < permit_ends_;
}

void Attempt::close(const std::optional<Metrics>& metrics) {
  if (exit_) return;
  collective().meet(HostCollective::Step::finish);
  measure();
  apply_verdict(submit(RankReport{metrics.value_or(Metrics()), true,
                                  metrics && (iteration_ == 0 || metrics->contains(spec_.metric)),
                                  Clock::now() - iteration_began_}));
}

void Attempt::apply_verdict(Verdict verdict) {
  if (const auto* request = std::get_if<verdict::Save>(&verdict)) verdict = save(request->is_last);
  const auto* go_on = std::get_if<verdict::Continue>(&verdict);
  permit_ = go_on == nullptr ? Permit() : go_on->permit;
  permit_ends_ = deadline_after(kPermitLasts);
  if (go_on != nullptr && go_on->gpu_share) {
    spec_.gpu_share = *go_on->gpu_share;
    meter_.reset();
    cap_memory();
  }
  if (std::holds_alternative<verdict::Leave>(verdict)) unwind(Exit::leave);
  if (auto* start = std::get_if<TrialStart>(&verdict)) restore(std::move(*start));
}

Future<Verdict> Attempt::send(decltype(Submission::body) body) const {
  return reports_.call<&ReportService::submit>(
      Submission{spec_.trial, spec_.attempt, collective().rank(), std::move(body),
                 meter_ ? meter_->footprint() : std::nullopt});
}

/// Returns the driver's next verdict.
Verdict Attempt::save(bool is_last) {
  Checkpoint checkpoint = RawCheckpoint::create(collective().rank());
  for (const TrackedState& state : tracked_) state.save(checkpoint);
  Future<Verdict> verdict;
  try {
    if (filling_.valid()) filling_.get();
    PendingSave pending(checkpoint, Access::ref_of(reports_)->endpoint());
    const SavedPart saved{pending.part(), !is_last && has_room_for(pending.snapshot_bytes())};
    if (saved.is_filling) {
      pending.snapshot();
    } else {
      pending.fill();
    }
    measure();
    verdict = send(saved);
    if (saved.is_filling) fill_in_background(std::move(pending));
  } catch (const MachineFault&) {
    services_.failure_kind = Failure::Kind::machine;
    throw;
  }
  return verdict.get();
}

/// The snapshot lasts into the next iteration, so it must leave that all the memory that it needs.
/// On a GPU that is shared, or may come to be, it would count towards the trial's share.
bool Attempt::has_room_for(std::size_t snapshot_bytes) const {
  return snapshot_bytes > 0 && allocator_ && spec_.gpu_share >= 1 && !meter_ &&
         snapshot_bytes <= allocator_->free_bytes() / 2;
}

/// What it throws is thrown again at the next save.
void Attempt::fill_in_background(PendingSave pending) {
  const auto tell = [this](std::string error) {
    const Submission filled{spec_.trial, spec_.attempt, collective().rank(),
                            Filled{std::move(error)}};
    reports_.call<&ReportService::submit>(filled).get();
  };
  filling_ = std::async(std::launch::async, [this, tell, pending = std::move(pending)]() mutable {
    try {
      pending.fill();
      collective().throw_if_failed();  // An exchange that was aborted has left wrong values.
    } catch (...) {
      tell(current_exception_message());
      throw;
    }
    tell("");
  });
}

void Attempt::restore(TrialStart start) {
  // A restore is done in place only if `configure` reads every changed key. Any other key may have
  // shaped the object, which would silently keep the old value. Ranks may read different keys, so
  // they vote.
  const bool can_stay =
      configure_ &&
      std::ranges::all_of(changed_keys(spec_.start.config, start.config),
                          [&](const std::string& key) { return covers(configured_keys_, key); });
  const bool must_restart = collective().any(!can_stay);

  spec_.start = std::move(start);
  open_start_checkpoint();
  if (must_restart || !restored_) unwind(Exit::restart);
  for (const TrackedState& state : tracked_) state.load(*restored_);
  configure_with(configure_);
}

void Attempt::open_start_checkpoint() {
  collective().set_reports(iteration_ = spec_.start.iteration);
  const CheckpointParts state = std::exchange(spec_.start.state, {});
  try {
    if (!state.empty()) restored_ = RawCheckpoint::open(state, collective().rank());
  } catch (const ObjectLost& error) {
    services_.failure_kind = Failure::Kind::node_lost;
    throw Error(fmt::format("its checkpoint is gone, as {}", error.what()));
  } catch (const MachineFault&) {
    services_.failure_kind = Failure::Kind::machine;
    throw;
  }
}

/// Called when the trainable has caught an Unwind and reported again. If it keeps doing so, the
/// process exits.
void Attempt::unwind_again(Exit exit) {
  constexpr int kMostSwallowed = 100;
  if (++swallowed_ < kMostSwallowed) unwind(exit);
  std::fputs(
      "corral: the trainable catches what report() throws to stop it; rethrow from catch (...)\n",
      stderr);
  exit_now(1);
}

void Attempt::unwind(Exit exit) {
  exit_ = exit;
  throw Unwind();
}

}  // namespace corral::detail
