#pragma once

#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "corral/trainable.h"
#include "runtime/open_folder.h"
#include "trainers/host_collective.h"
#include "trainers/memory_meter.h"
#include "trainers/pending_save.h"
#include "trainers/report_service.h"

namespace corral::detail {

/// What `report` throws to end the trainable. It is not a std::exception, so that the trainable's
/// own handlers do not catch it.
struct Unwind {};

/// Throws InvalidInput if NCCL would refuse the trial's ranks because they share a GPU. It also
/// throws on a simulated node, which must refuse what a real one would.
void refuse_shared_gpus(const Trial& trial);

/// What a rank keeps from one attempt, or one entry into the trainable, to the next.
struct RankServices {
  HostCollective collective;
  std::shared_ptr<void> tensor_collective;  ///< Owned by trainers/torch, and slow to set up.

  /// Gives back what a finished attempt has left in caches, such as device memory.
  std::function<void()> tidy;

  /// Resources that other ranks still use. If this rank throws, they are kept until the group is
  /// killed.
  std::vector<std::shared_ptr<void>> held;

  /// Why the attempt is failing, set by whichever code learns it. It is not carried in the
  /// exception, because the trainable may throw a different one, as Python does.
  Failure::Kind failure_kind = Failure::Kind::ordinary;

  /// Whether an exception is the one that the framework throws when the GPU is out of memory.
  std::function<bool(const std::exception&)> is_out_of_memory;
};

/// One rank's side of an attempt: runs the trainable, and carries out the driver's verdicts.
class Attempt {
 public:
  struct TrackedState {
    std::function<void(Checkpoint&)> save;
    std::function<void(const Checkpoint&)> load;
  };

  Attempt(AttemptSpec spec, Handle<ReportService> reports, RankServices& services);

  static Attempt& of(Trial& trial) { return trial.attempt_; }

  /// Enters `train`, and again after each restore that cannot be done in place.
  void run(const TrainFunction& train);

  const AttemptSpec& spec() const { return spec_; }

  /// The trial's folder, wherever it has been moved to. Any thread may call it, and the reference
  /// lasts as long as the attempt.
  const std::filesystem::path& folder();

  std::int64_t iteration() const { return iteration_; }
  std::optional<int> device() const { return device_; }
  RankServices& services() const { return services_; }
  HostCollective& collective() const { return services_.collective; }

  void track(TrackedState state);

  /// Calls `configure` now, and after each restore in place. Without it, every restore enters the
  /// trainable again.
  void configure_with(std::function<void(const Config&)> configure);

  /// How corral limits and measures a framework's use of the rank's GPU.
  struct GpuAllocator {
    std::function<void(double fraction)> cap;  ///< Of the GPU's memory.
    std::function<AllocatorUse()> use;
    std::function<std::uint64_t()> free_bytes;  ///< What it could take beyond what it holds.
  };

  /// Caps the allocator now, and again if the trial's share shrinks.
  void govern(GpuAllocator allocator);

  void report(const Metrics& metrics, bool last);

  /// Waits until the driver has stored the reports that were not waited at, and the latest
  /// checkpoint has left the GPU. `run` does so whenever the trainable ends. A language whose saves
  /// need a lock that `run` is called with must call this first, without that lock.
  void settle() const;

  bool stop_requested();

  /// Has the driver show the user a warning about this trial.
  void warn(std::string text) const { submit(Remark{std::move(text)}); }

  /// The buffer of the shared value with this name. Calls `pack` to make it, unless another rank on
  /// this node has done so.
  Ref shared(const std::string& name, const std::function<Ref(Endpoint&)>& pack);

  /// Keeps `resource` until every rank has left the trainable. All ranks must call it.
  void hold_until_all_leave(std::shared_ptr<void> resource);

  /// Completes the trial after its trainable has returned, while the tracked state is still alive.
  /// Rank 0's `metrics` are the last report. If they lack the study's metric, they and the state
  /// are added to the previous report.
  void close(const std::optional<Metrics>& metrics);

 private:
  enum class Exit : std::uint8_t { leave, restart };

  void release_held();
  Future<Verdict> send(decltype(Submission::body) body) const;
  Verdict submit(decltype(Submission::body) body) const { return send(std::move(body)).get(); }
  bool has_permit(const Metrics& metrics) const;
  void cap_memory() const;
  void measure();
  void apply_verdict(Verdict verdict);
  Verdict save(bool is_last);
  bool has_room_for(std::size_t snapshot_bytes) const;
  void fill_in_background(PendingSave pending);
  void restore(TrialStart start);
  void open_start_checkpoint();
  [[noreturn]] void unwind(Exit exit);
  [[noreturn]] void unwind_again(Exit exit);

  AttemptSpec spec_;
  OpenFolder folder_;
  std::mutex locations_mutex_;
  std::set<std::filesystem::path> locations_;  ///< All that `folder` has returned.
  Handle<ReportService> reports_;
  RankServices& services_;
  std::optional<int> device_;
  std::int64_t iteration_ = 0;
  std::optional<Checkpoint> restored_;  ///< The restored checkpoint, until the next report.
  std::vector<TrackedState> tracked_;
  std::function<void(const Config&)> configure_;
  std::set<std::string> configured_keys_;
  std::optional<Exit> exit_;
  int swallowed_ = 0;
  TimePoint iteration_began_;
  std::optional<GpuAllocator> allocator_;
  std::optional<MemoryMeter> meter_;

  std::optional<Future<bool>> stop_answer_;
  TimePoint next_stop_question_;

  std::int64_t reports_made_ = 0;
  Permit permit_;
  TimePoint permit_ends_;
  std::optional<Future<Verdict>> unawaited_;  ///< The latest report that was not waited at.
  std::future<void> filling_;
};

}  // namespace corral::detail
