#include "study/store/checkpoint_store.h"

#include <algorithm>
#include <set>
#include <thread>

#include <fmt/core.h>

#include "actors/driver.h"
#include "corral/actor_errors.h"
#include "runtime/text.h"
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

/// Whether an error from reading a checkpoint is about the checkpoint itself.
bool is_verdict(const std::exception& error) {
  return dynamic_cast<const DamagedCheckpoint*>(&error) != nullptr ||
         dynamic_cast<const ForeignCheckpoint*>(&error) != nullptr ||
         dynamic_cast<const InvalidInput*>(&error) != nullptr;
}

}  // namespace

CheckpointStore::CheckpointStore(const StudyFolder& folder, StudyIdentity study,
                                 const Cluster& cluster, const std::function<void()>& on_event)
    : folder_(folder),
      study_(std::move(study)),
      on_event_(on_event),
      endpoint_(endpoint_of(cluster)),
      cache_bytes_(store_bytes_of(cluster) / 4),
      has_agents_(is_allocation(nodes_of(cluster))),
      writer_([this](const Write& job) { return write(job); }, on_event),
      reader_([this](const Read& job) { return read(job); }, on_event) {}

void CheckpointStore::remove_strays(const std::vector<TrialRecord>& trials) const {
  std::set<fs::path> recorded;
  for (const TrialRecord& trial : trials) {
    for (const CheckpointRecord& record : trial.checkpoints)
      recorded.insert(checkpoint_folder(folder_.path(), record.checkpoint));
  }
  for (const TrialRecord& trial : trials) {
    std::error_code no_folder;
    for (const auto& entry :
         fs::directory_iterator(checkpoints_folder(folder_.path(), trial.id), no_folder)) {
      const std::string name = entry.path().filename();
      const bool is_ours = name == ".writing" || name == ".removing" ||
                           name.starts_with(kCopyPrefix) ||
                           (name.starts_with("iteration-") && name.find('.') == std::string::npos);
      if (is_ours && !recorded.contains(entry.path())) fs::remove_all(entry.path());
    }
  }
}

void CheckpointStore::put(CheckpointId id, CheckpointParts parts) {
  std::erase_if(residents_, [&](const Resident& resident) { return resident.id == id; });
  residents_.push_front({id, std::move(parts)});
  for (auto& [rank, filling] : filling_) filling.is_put |= filling.id == id;
  if (auto error = early_errors_.extract(id.trial)) residents_.front().loss = error.mapped();
}

void CheckpointStore::end_filling(int trial, int rank, const std::string& error) {
  const auto ended = filling_.extract({trial, rank});
  if (!ended) return;
  const auto [id, is_put] = ended.mapped();
  Resident* resident = in_memory(id);
  if (!error.empty()) {
    (is_put && resident != nullptr ? resident->loss : early_errors_[trial]) =
        "its checkpoint was not copied from the GPU: " + error;
  }
  if (resident == nullptr || is_filling(id)) return;
  if (const auto record = std::exchange(resident->to_write, std::nullopt))
    begin_write(*record, *resident);
  if (loading_.contains(id)) load_from_memory(id);
}

void CheckpointStore::abandon_filling(int trial) {
  for (auto next = filling_.lower_bound({trial, 0});
       next != filling_.end() && next->first.first == trial;)
    end_filling(trial, (next++)->first.second, "its rank ended first");
  early_errors_.erase(trial);
}

bool CheckpointStore::is_filling(CheckpointId id) const {
  return std::ranges::any_of(filling_, [&](const auto& entry) { return entry.second.id == id; });
}

void CheckpointStore::begin_write(const CheckpointRecord& record, const Resident& resident) {
  if (resident.loss.empty()) {
    writer_.add({record, resident.parts});
  } else {
    unwritable_.emplace_back(event::Lost{resident.id, resident.loss});
    on_event_();
  }
}

void CheckpointStore::apply(const CheckpointEffects& effects) {
  for (const CheckpointRecord& record : effects.to_write) {
    if (const auto copy = copies_.find(record.checkpoint); copy != copies_.end()) {
      writer_.add({.record = record, .copy = copy->second});
      continue;
    }
    Resident* resident = in_memory(record.checkpoint);
    invariant(resident != nullptr, "only what is in memory is written");
    if (is_filling(resident->id)) {
      resident->to_write = record;
    } else {
      begin_write(record, *resident);
    }
  }
  for (const CheckpointId& id : effects.to_delete) {
    const auto writes_it = [&](const Write& job) {
      return job.record.checkpoint == id && !job.deletes;
    };
    if (Resident* resident = in_memory(id); resident != nullptr && resident->to_write) {
      resident->to_write.reset();
      continue;
    }
    const auto copy = copies_.extract(id);
    if (copy) loading_.erase(id);
    const bool is_cancelled = writer_.cancel(writes_it);
    if (is_cancelled && !copy) continue;
    Write deletion;
    deletion.record.checkpoint = id;
    deletion.copy = is_cancelled ? copy.mapped() : "";
    deletion.deletes = true;
    writer_.add(std::move(deletion));
  }
}

void CheckpointStore::load(const action::Load& load, bool only_verify) {
  if (!loading_.insert(load.checkpoint).second) return;  // One event answers all who wait for it.
  if (copies_.contains(load.checkpoint)) return;         // It is loaded as soon as it is stored.
  if (in_memory(load.checkpoint) == nullptr && !load.empty) {
    reader_.add({load.checkpoint, only_verify});
  } else if (!is_filling(load.checkpoint)) {
    load_from_memory(load.checkpoint);
  }
}

/// A clone waits for this at its report, so it must not queue behind a long read.
void CheckpointStore::load_from_memory(CheckpointId id) {
  const Resident* resident = in_memory(id);
  Read& found = found_in_memory_.emplace_back(
      id, false, resident == nullptr ? CheckpointParts(1) : resident->parts);
  if (resident != nullptr && !resident->loss.empty())
    found.failure = event::Lost{id, resident->loss};
  try {
    for (const CheckpointPart& part : found.parts) {
      if (part.buffer) require_readable(part.buffer);
    }
  } catch (const ObjectLost& error) {
    found.failure = event::Lost{id, why_lost(error)};
  }
  on_event_();
}

std::vector<Event> CheckpointStore::take_events() {
  std::vector<Event> events = std::exchange(unwritable_, {});
  for (std::optional<Event>& written : writer_.take()) {
    if (!written) continue;
    if (const auto* stored = std::get_if<event::Stored>(&*written)) {
      if (Resident* resident = in_memory(stored->checkpoint)) resident->on_disk = true;
      if (copies_.erase(stored->checkpoint) > 0 && loading_.contains(stored->checkpoint))
        found_in_memory_.push_back({stored->checkpoint});
    }
    events.push_back(std::move(*written));
  }
  std::vector<Read> reads = reader_.take();
  for (Read& found : std::exchange(found_in_memory_, {})) {
    const Resident* resident = in_memory(found.id);
    if (found.failure && resident != nullptr && resident->on_disk) {
      reader_.add({found.id});  // Only the copy in its node's memory has been lost.
    } else {
      reads.push_back(std::move(found));
    }
  }
  for (Read& done : reads) {
    loading_.erase(done.id);
    if (done.failure) {
      events.push_back(std::move(*done.failure));
    } else {
      loaded_[done.id] = std::move(done.parts);
      events.emplace_back(event::Loaded{done.id});
    }
  }
  return events;
}

std::vector<std::string> CheckpointStore::take_warnings() {
  constexpr Seconds kWorthSaying{60};
  const bool hangs = std::max(writer_.time_at_job(), reader_.time_at_job()) > kWorthSaying;
  const std::scoped_lock lock(warnings_mutex_);
  if (hangs) {
    warnings_.push_back(fmt::format(
        "the disk has been busy with one checkpoint for over {}, and corral waits for it",
        format_duration(kWorthSaying)));
  }
  return std::exchange(warnings_, {});
}

void CheckpointStore::trim(const std::function<bool(CheckpointId)>& needed_soon) {
  constexpr std::size_t kMostBuffers = 128;  // Each takes a descriptor.
  loaded_.clear();
  std::size_t buffers = 0;
  std::uint64_t cached_bytes = 0;
  for (auto resident = residents_.begin(); resident != residents_.end();) {
    bool stays = needed_soon(resident->id) || is_filling(resident->id);
    if (stays && resident->on_disk) {
      buffers += resident->parts.size();
      cached_bytes += size_of(resident->parts);
      stays = buffers <= kMostBuffers && cached_bytes <= cache_bytes_;
    }
    resident = stays ? std::next(resident) : residents_.erase(resident);
  }
}

CheckpointStore::Resident* CheckpointStore::in_memory(CheckpointId id) {
  const auto found = std::ranges::find(residents_, id, &Resident::id);
  return found == residents_.end() ? nullptr : &*found;
}

/// A deletion gives no event.
std::optional<Event> CheckpointStore::write(const Write& job) const {
  const CheckpointId id = job.record.checkpoint;
  folder_.require_present();
  const fs::path copy = checkpoints_folder(folder_.path(), id.trial) / job.copy;
  if (job.deletes && !job.copy.empty()) {
    fs::remove_all(copy);
    return std::nullopt;
  }
  if (!job.copy.empty()) {
    adopt_checkpoint(checkpoint_folder(folder_.path(), id), study_, job.record, copy);
    return event::Stored{id};
  }
  if (job.deletes) {
    // Or a power cut could leave records that know only this checkpoint.
    sync_commits(folder_.path());
    remove_checkpoint(checkpoint_folder(folder_.path(), id));
    return std::nullopt;
  }
  try {
    const fs::path folder = checkpoint_folder(folder_.path(), id);
    if (has_agents_) {
      const fs::path for_nodes = checkpoints_folder(fs::absolute(folder_.location()), id.trial);
      write_checkpoint_from_its_node(folder, for_nodes, study_, job.record, job.parts);
    } else {
      write_checkpoint(folder, study_, job.record, job.parts);
    }
    return event::Stored{id};
  } catch (const ObjectLost& error) {
    return event::Lost{id, why_lost(error)};
  }
}

CheckpointStore::Read CheckpointStore::read(const Read& job) {
  const CheckpointId id = job.id;
  const auto about = [&](const std::string& problem) {
    return folder_.for_the_user(fmt::format(
        "the checkpoint {} {}", checkpoint_folder(folder_.path(), id).string(), problem));
  };
  const auto halt = [&](const std::string& problem) {
    return Read{.id = id, .failure = event::WindUp{event::WindUp::Cause::fault, about(problem)}};
  };
  try {
    return {.id = id, .parts = read_with_retries(job)};
  } catch (const DamagedCheckpoint& error) {
    folder_.require_present();
    // It is not deleted, as its other files may still be of use to someone.
    const fs::path damaged = checkpoint_folder(folder_.path(), id);
    std::error_code ignored;
    fs::rename(damaged, fs::path(damaged) += kSetAside, ignored);
    return {.id = id,
            .failure = event::Lost{id, about(fmt::format("is damaged ({})", error.what()))}};
  } catch (const ForeignCheckpoint& error) {
    return halt(
        fmt::format("is {}; put the right one back, or remove it so that the trial goes back "
                    "to an earlier one",
                    error.what()));
  } catch (const InvalidInput&) {
    throw;
  } catch (const std::exception& error) {
    return halt(fmt::format("cannot be read, and is left as it is: {}", error.what()));
  }
}

/// A network file system, or a moment's shortage of descriptors, fails reads of whole files.
///
/// It reads by the folder's real name, which is what the user sees in errors and in tracing tools.
/// That is safe, since nothing is concluded from a read during which the folder has moved.
CheckpointParts CheckpointStore::read_with_retries(const Read& job) {
  constexpr Seconds kLongestPause{2};
  for (Seconds pause{0.1};; pause *= 2) {
    const fs::path location = folder_.location();
    try {
      const fs::path folder = checkpoint_folder(fs::absolute(location), job.id);
      if (!job.only_verify) return read_checkpoint(folder, study_, job.id, endpoint_);
      verify_checkpoint(folder, study_, job.id);
      return {};
    } catch (const std::exception& error) {
      if (folder_.location() != location) continue;
      if (is_verdict(error) || pause > kLongestPause) throw;
      const std::scoped_lock lock(warnings_mutex_);
      warnings_.push_back(fmt::format("{}; trying again", error.what()));
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace corral::detail
