#include "study/store/checkpoint_store.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "corral/actor_errors.h"
#include "study/store/checkpoint_files.h"
#include "study/store/layout.h"
#include "study/store/store.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSetAside = ".damaged";

std::uint64_t size_of(const CheckpointParts& parts) {
  std::uint64_t total_bytes = 0;
  for (const CheckpointPart& part : parts) {
    for (const CheckpointPart::Entry& entry : part.entries) total_bytes += entry.size_bytes;
  }
  return total_bytes;
}

void require_not_lost(const CheckpointParts& parts) {
  try {
    for (const CheckpointPart& part : parts) {
      if (part.buffer) require_readable(part.buffer);
    }
  } catch (const ObjectLost& error) {
    throw DamagedCheckpoint(
        fmt::format("its checkpoint had not reached the disk when {}", error.what()));
  }
}

}  // namespace

CheckpointStore::CheckpointStore(fs::path study, Endpoint& endpoint, std::uint64_t cache_bytes,
                                 std::function<void()> on_news)
    : study_(std::move(study)),
      endpoint_(endpoint),
      cache_bytes_(cache_bytes),
      on_news_(std::move(on_news)),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

void CheckpointStore::remove_strays(const std::vector<TrialRecord>& trials) const {
  std::set<fs::path> recorded;
  for (const TrialRecord& trial : trials) {
    for (const CheckpointRecord& save : trial.checkpoints)
      recorded.insert(checkpoint_folder(study_, save.checkpoint));
  }
  for (const TrialRecord& trial : trials) {
    std::error_code no_folder;
    for (const auto& entry :
         fs::directory_iterator(checkpoints_folder(study_, trial.id), no_folder)) {
      const std::string name = entry.path().filename();
      const bool is_ours = name == ".writing" || name == ".removing" ||
                           (name.starts_with("iteration-") && name.find('.') == std::string::npos);
      if (is_ours && !recorded.contains(entry.path())) fs::remove_all(entry.path());
    }
  }
}

void CheckpointStore::put(CheckpointId id, CheckpointParts parts) {
  std::erase_if(residents_, [&](const Resident& resident) { return resident.id == id; });
  residents_.push_front({id, std::move(parts)});
}

CheckpointParts CheckpointStore::get(const CheckpointRecord& save) {
  if (save.place == CheckpointRecord::Place::nowhere) return CheckpointParts(1);
  if (const CheckpointParts* parts = in_memory(save.checkpoint)) {
    require_not_lost(*parts);
    return *parts;
  }
  const fs::path folder = checkpoint_folder(study_, save.checkpoint);
  try {
    return read_checkpoint(folder, endpoint_);
  } catch (const DamagedCheckpoint& error) {
    // Not deleted: the fault may be the file system's, and pass.
    std::error_code ignored;
    fs::rename(folder, fs::path(folder) += kSetAside, ignored);
    throw DamagedCheckpoint(
        fmt::format("the checkpoint {} is damaged ({})", folder.string(), error.what()));
  }
}

void CheckpointStore::apply(const Effects& decisions, const CheckpointLedger& ledger) {
  if (decisions.changed_checkpoints.empty() && decisions.changed_trials.empty()) return;
  if (!decisions.to_write.empty() || !decisions.to_delete.empty()) {
    const std::scoped_lock lock(mutex_);
    for (const CheckpointRecord& save : decisions.to_write) {
      const CheckpointParts* parts = in_memory(save.checkpoint);
      invariant(parts != nullptr, "only what is in memory is written");
      jobs_.push_back({save, *parts});
    }
    for (const CheckpointId& id : decisions.to_delete) {
      const auto writes_it = [&](const Job& job) {
        return job.save.checkpoint == id && !job.parts.empty();
      };
      if (std::erase_if(jobs_, writes_it) == 0) jobs_.push_back({.save = {id}});
    }
    changed_.notify_all();
  }
  trim(ledger);
}

std::vector<CheckpointStore::Written> CheckpointStore::take_written() {
  const std::scoped_lock lock(mutex_);
  // Those that were written before a failure still count.
  if (failure_ && written_.empty()) std::rethrow_exception(failure_);
  for (Resident& resident : residents_)
    resident.on_disk =
        resident.on_disk || std::ranges::count(written_, resident.id, &Written::id) > 0;
  return std::exchange(written_, {});
}

void CheckpointStore::drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || (jobs_.empty() && !working_); });
}

const CheckpointParts* CheckpointStore::in_memory(CheckpointId id) const {
  const auto found = std::ranges::find(residents_, id, &Resident::id);
  return found == residents_.end() ? nullptr : &found->parts;
}

void CheckpointStore::trim(const CheckpointLedger& ledger) {
  constexpr std::size_t kMostBuffers = 128;  // Each takes a descriptor.
  std::size_t buffers = 0;
  std::uint64_t cached_bytes = 0;
  for (auto resident = residents_.begin(); resident != residents_.end();) {
    bool stays = ledger.is_wanted_at_hand(resident->id);
    if (stays && resident->on_disk) {
      buffers += resident->parts.size();
      cached_bytes += size_of(resident->parts);
      stays = buffers <= kMostBuffers && cached_bytes <= cache_bytes_;
    }
    resident = stays ? std::next(resident) : residents_.erase(resident);
  }
}

void CheckpointStore::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); }) && !stop.stop_requested() &&
         !failure_) {
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    working_ = true;
    lock.unlock();
    std::exception_ptr failure;
    bool lost = false;
    try {
      carry_out(job);
    } catch (const ObjectLost&) {
      lost = true;
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    if (!failure && !job.parts.empty()) written_.push_back({job.save.checkpoint, lost});
    working_ = false;
    changed_.notify_all();
    on_news_();
  }
}

void CheckpointStore::carry_out(const Job& job) const {
  const fs::path folder = checkpoint_folder(study_, job.save.checkpoint);
  if (job.parts.empty()) {
    sync_commits(study_);  // Or a power cut could leave records that know only this one.
    remove_checkpoint(folder);
  } else {
    write_checkpoint(folder, job.save, job.parts);
  }
}

}  // namespace corral::detail
