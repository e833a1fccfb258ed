#pragma once

#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <set>

#include "corral/checkpoint.h"
#include "corral/cluster.h"
#include "runtime/work_queue.h"
#include "study/store/checkpoint_files.h"
#include "study/store/study_folder.h"
#include "tuning/plan/events.h"

namespace corral::detail {

/// Holds a study's checkpoints: in shared memory those that trials may soon start from, and on disk
/// those that the Plan has it write. One thread writes and another reads, so no call here waits for
/// the disk.
class CheckpointStore {
 public:
  /// Checkpoints that are on disk too may take a quarter of the cluster's object store. `on_event`
  /// is called, on another thread, when `take_events` may have something to give.
  CheckpointStore(const StudyFolder& folder, StudyIdentity study, const Cluster& cluster,
                  const std::function<void()>& on_event);

  /// Removes what a killed driver had written and not yet recorded, or not yet deleted.
  void remove_strays(const std::vector<TrialRecord>& trials) const;

  void put(CheckpointId id, CheckpointParts parts);

  /// A rank goes on training while it copies its part into memory, for one checkpoint at a time.
  /// Writes and loads of that wait until it has ended. They give event::Lost if it has ended with
  /// an error, or has been abandoned because its attempt is over.
  void begin_filling(CheckpointId id, int rank) { filling_[{id.trial, rank}] = {id}; }
  void end_filling(int trial, int rank, const std::string& error);
  void abandon_filling(int trial);

  /// For a command's checkpoint, which is never in memory. Its files lie in the folder of this name
  /// among its trial's checkpoints.
  void put_files(CheckpointId id, std::string folder) { copies_[id] = std::move(folder); }

  /// Queues the writes and the deletions. Each write ends in event::Stored or event::Lost.
  void apply(const CheckpointEffects& effects);

  /// Ends in event::Loaded or event::Lost. A damaged checkpoint's folder is set aside. One that
  /// is another's, or that cannot be read in several tries, is left as it is, and gives
  /// event::WindUp.
  ///
  /// With `only_verify`, as for a command, the checkpoint stays on the disk and is loaded with no
  /// parts.
  void load(const action::Load& load, bool only_verify);

  /// The writes and loads that have ended since the last call. Throws what made one fail, if that
  /// was not the loss of its checkpoint.
  std::vector<Event> take_events();

  /// What the user should know of reads that are tried again, and of a disk that hangs.
  std::vector<std::string> take_warnings();

  /// A checkpoint for which `take_events` has given event::Loaded since the last `trim`.
  const CheckpointParts& loaded(CheckpointId id) const { return loaded_.at(id); }

  /// Frees the memory of all that is not `needed_soon`, and of what exceeds the cache.
  void trim(const std::function<bool(CheckpointId)>& needed_soon);

  /// Waits for all writes and deletions. Destruction waits only for the one in hand.
  void drain() { writer_.drain(); }

 private:
  struct Resident {
    CheckpointId id;
    CheckpointParts parts;
    bool on_disk = false;
    std::string loss{};                          ///< Why it will never be whole.
    std::optional<CheckpointRecord> to_write{};  ///< Once it has been filled.
  };
  struct Filling {
    CheckpointId id;
    bool is_put = false;  ///< Until then, a resident with this id is from an earlier save.
  };
  struct Write {
    CheckpointRecord record;
    CheckpointParts parts{};  ///< What to write,
    std::string copy{};       ///< or else the folder to adopt.
    bool deletes = false;     ///< The checkpoint, or that folder.
  };
  struct Read {
    CheckpointId id;
    bool only_verify = false;
    CheckpointParts parts{};
    std::optional<Event> failure{};
  };

  Resident* in_memory(CheckpointId id);
  bool is_filling(CheckpointId id) const;
  void begin_write(const CheckpointRecord& record, const Resident& resident);
  void load_from_memory(CheckpointId id);
  std::optional<Event> write(const Write& job) const;
  Read read(const Read& job);
  CheckpointParts read_with_retries(const Read& job);

  const StudyFolder& folder_;
  StudyIdentity study_;
  std::function<void()> on_event_;
  Endpoint& endpoint_;
  std::uint64_t cache_bytes_;
  bool has_agents_;
  std::list<Resident> residents_;                   ///< Newest first.
  std::map<CheckpointId, std::string> copies_;      ///< Until they have been adopted.
  std::map<std::pair<int, int>, Filling> filling_;  ///< By trial and rank.
  std::map<int, std::string> early_errors_;  ///< By trial, of checkpoints that are yet to be put.
  std::vector<Event> unwritable_;
  std::set<CheckpointId> loading_;
  std::map<CheckpointId, CheckpointParts> loaded_;
  std::vector<Read> found_in_memory_;
  std::mutex warnings_mutex_;
  std::vector<std::string> warnings_;
  WorkQueue<Write, std::optional<Event>> writer_;
  WorkQueue<Read, Read> reader_;
};

}  // namespace corral::detail
