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

std::string why_lost(const ObjectLost& error) {
  return fmt::format("its checkpoint had not reached the disk when {}", error.what());
}

}  // namespace

CheckpointStore::CheckpointStore(fs::path study, Endpoint& endpoint, std::uint64_t cache_bytes,
                                 const std::function<void()>& on_event)
    : study_(std::move(study)),
      endpoint_(endpoint),
      cache_bytes_(cache_bytes),
      writer_([this](const Write& job) { return write(job); }, on_event),
      reader_([this](Read job) { return read(std::move(job)); }, on_event) {}

void CheckpointStore::remove_strays(const std::vector<TrialRecord>& trials) const {
  std::set<fs::path> recorded;
  for (const TrialRecord& trial : trials) {
    for (const CheckpointRecord& record : trial.checkpoints)
      recorded.insert(checkpoint_folder(study_, record.checkpoint));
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

void CheckpointStore::apply(const CheckpointEffects& effects) {
  for (const CheckpointRecord& record : effects.to_write) {
    const CheckpointParts* parts = in_memory(record.checkpoint);
    invariant(parts != nullptr, "only what is in memory is written");
    writer_.add({record, *parts});
  }
  for (const CheckpointId& id : effects.to_delete) {
    const auto writes_it = [&](const Write& job) {
      return job.record.checkpoint == id && !job.parts.empty();
    };
    if (!writer_.cancel(writes_it)) writer_.add({.record = {id}});
  }
}

void CheckpointStore::load(const action::Load& load) {
  if (!loading_.insert(load.checkpoint).second) return;  // One event answers all who wait for it.
  Read job{load.checkpoint, CheckpointParts(load.empty ? 1 : 0)};
  if (const CheckpointParts* parts = in_memory(load.checkpoint)) job.parts = *parts;
  reader_.add(std::move(job));
}

std::vector<Event> CheckpointStore::take_events() {
  std::vector<Event> events;
  for (std::optional<Event>& written : writer_.take()) {
    if (!written) continue;
    if (const auto* stored = std::get_if<event::Stored>(&*written)) {
      const auto resident = std::ranges::find(residents_, stored->checkpoint, &Resident::id);
      if (resident != residents_.end()) resident->on_disk = true;
    }
    events.push_back(std::move(*written));
  }
  for (Read& done : reader_.take()) {
    loading_.erase(done.id);
    if (done.error) {
      events.emplace_back(event::Lost{done.id, std::move(*done.error)});
    } else {
      loaded_[done.id] = std::move(done.parts);
      events.emplace_back(event::Loaded{done.id});
    }
  }
  return events;
}

void CheckpointStore::trim(const std::function<bool(CheckpointId)>& needed_soon) {
  constexpr std::size_t kMostBuffers = 128;  // Each takes a descriptor.
  loaded_.clear();
  std::size_t buffers = 0;
  std::uint64_t cached_bytes = 0;
  for (auto resident = residents_.begin(); resident != residents_.end();) {
    bool stays = needed_soon(resident->id);
    if (stays && resident->on_disk) {
      buffers += resident->parts.size();
      cached_bytes += size_of(resident->parts);
      stays = buffers <= kMostBuffers && cached_bytes <= cache_bytes_;
    }
    resident = stays ? std::next(resident) : residents_.erase(resident);
  }
}

const CheckpointParts* CheckpointStore::in_memory(CheckpointId id) const {
  const auto found = std::ranges::find(residents_, id, &Resident::id);
  return found == residents_.end() ? nullptr : &found->parts;
}

/// A deletion gives no event.
std::optional<Event> CheckpointStore::write(const Write& job) const {
  const CheckpointId id = job.record.checkpoint;
  if (job.parts.empty()) {
    sync_commits(study_);  // Or a power cut could leave records that know only this checkpoint.
    remove_checkpoint(checkpoint_folder(study_, id));
    return std::nullopt;
  }
  try {
    write_checkpoint(checkpoint_folder(study_, id), job.record, job.parts);
    return event::Stored{id};
  } catch (const ObjectLost& error) {
    return event::Lost{id, why_lost(error)};
  }
}

CheckpointStore::Read CheckpointStore::read(Read job) const {
  const fs::path folder = checkpoint_folder(study_, job.id);
  try {
    for (const CheckpointPart& part : job.parts) {
      if (part.buffer) require_readable(part.buffer);
    }
    if (job.parts.empty()) job.parts = read_checkpoint(folder, endpoint_);
  } catch (const ObjectLost& error) {
    job.error = why_lost(error);
  } catch (const DamagedCheckpoint& error) {
    // It is not deleted, as the fault may be the file system's, and may pass.
    std::error_code ignored;
    fs::rename(folder, fs::path(folder) += kSetAside, ignored);
    job.error = fmt::format("the checkpoint {} is damaged ({})", folder.string(), error.what());
  }
  return job;
}

}  // namespace corral::detail
