#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "runtime/files.h"
#include "scheduler/placement/allocator.h"
#include "study/run/runner.h"
#include "study/store/store.h"

namespace corral::test {

/// How often things go wrong, for each event.
struct Faults {
  double death = 0;
  double freeze = 0;  ///< The study needs a timeout.iteration.
  double driver_killed = 0;
  double interrupted = 0;
  double trial_stopped = 0;
  double slow_driver = 0;  ///< Several events pile up, and come in one batch.
  double damage = 0;       ///< For each checkpoint that is read from the disk.
  double unreadable = 0;   ///< Likewise. The checkpoint is whole, and the next driver can read it.
  double machine_fault = 0;        ///< Ends an attempt.
  double machine_broken = 0;       ///< Ends every attempt, until the next driver.
  double node_lost = 0;            ///< Never the first. The others are back for the next driver.
  double bad_config = 0;           ///< For each trial. It then fails at once, on any GPU.
  std::vector<int> faulty_gpus{};  ///< Every attempt on one of these fails at once.
  double recalled = 0;             ///< Another run wants an attempt's GPUs, or no longer does.
  double steered = 0;              ///< The user adds a trial, and changes max_concurrent.
  double went_on = 0;              ///< Ranks that have a permit for a report do not wait at it.
};

/// What a simulated trial trains, and what its checkpoints hold.
struct Model {
  std::int64_t steps = 0;
  std::vector<double> weights;
  int returns = 0;  ///< How often the code after the training loop has run on it.
};

using Step = std::function<Metrics(int trial, const Config& config, Model& model)>;

/// Runs a study with the real Runner, Plan and Allocator. The ranks and the checkpoints' disk are
/// played in memory, on a false clock. The study is resumed until it finishes. Throws Error when a
/// promise of the Plan's or the Runner's is broken.
class Simulation final : detail::Executor, detail::RecordStore {
 public:
  /// By default each step scores at random.
  Simulation(Study study, detail::Nodes nodes, Faults faults = {}, Step step = {});
  Simulation(Study study, int gpus, Faults faults = {}, Step step = {})
      : Simulation(std::move(study), {detail::simulated_node(gpus)}, std::move(faults),
                   std::move(step)) {}

  /// Returns the trials as they are stored in the end.
  const std::vector<detail::TrialRecord>& run();

  /// What the disk holds as this checkpoint.
  const Model& on_disk(detail::CheckpointId id) const { return disk_.at(id); }

  // Set these before `run`.
  std::optional<std::int64_t> loop_length;  ///< The trainable returns after this many steps.
  double skipped_saves = 0;  ///< The chance that a command has not saved at a report.
  bool uses_sqlite = false;  ///< The records go to the real Store too, and are resumed from it.
  /// The GPU memory that a trial takes at a step. It fails if that is more than its share.
  std::function<std::uint64_t(const Config&, std::int64_t step)> gpu_bytes;

  /// If set, steps take a second, and longer on a GPU that has more trials than this.
  std::optional<int> crowd_at_full_speed;

  std::size_t most_at_once = 0;
  std::size_t out_of_memory = 0;  ///< The attempts that have failed so.
  std::vector<Observation> observations;
  std::string packing;  ///< The Plan's summary in the end.
  std::size_t checkpoints_lost = 0;
  std::size_t reports_not_awaited = 0;
  std::size_t halts = 0;            ///< Runs that a fault has stopped.
  std::set<std::string> set_aside;  ///< The UUIDs of the GPUs that the Plan has found faulty.
  std::vector<detail::ReportRecord> reports;
  std::vector<detail::Exploit> exploits;

 private:
  struct Ranks {
    detail::AttemptId id;
    Model model;
    std::optional<detail::Lease> lease{};
    detail::CheckpointId saving{};
    double gpu_share = 1;
    bool is_measured = false;
    std::uint64_t peak_bytes = 0;
    detail::Permit permit{};
  };

  /// All that dies with the driver.
  struct Driver {
    detail::Allocator allocator;
    detail::Plan plan;
    detail::ConfigSource configs;
    detail::Seconds now{};
    std::map<int, Ranks> attempts{};
    std::optional<int> unplaced{};
    bool machine_is_broken = false;
    std::set<int> stopped{};
    std::set<std::size_t> lost_nodes{};
    std::multimap<detail::Seconds, detail::Event> due{};
    std::map<detail::CheckpointId, Model> memory{};
    std::map<detail::CheckpointId, Model> loaded{};
    std::map<detail::CheckpointId, std::size_t> homes{};  ///< The node of each one in memory.
    std::deque<std::pair<detail::CheckpointId, Model>> writes{};

    // What has been added to the store, and not yet committed.
    std::vector<detail::TrialRecord> trials{};
    std::vector<detail::Effects> uncommitted{};
  };

  using Events = std::vector<detail::Event>;
  using AttemptEvent = decltype(detail::event::OfAttempt::what);

  void start_driver();
  std::set<detail::CheckpointId> recorded_checkpoints() const;

  Events wait() override;
  detail::Seconds now() override { return driver_->now; }
  void carry_out(const detail::Effects& effects) override;
  void close() override {}
  void add_faults(Events& events);
  void place(Events& events);
  detail::Event write_next();
  void take_due(Events& events);
  void steer(Events& events);
  void shrink(Ranks& ranks, const Resources& resources);
  bool weigh(Ranks& ranks, detail::event::Reported& reported) const;
  detail::Seconds step_time(const Ranks& ranks);
  void play(detail::event::OfAttempt& event);
  detail::Event load(detail::CheckpointId id);
  void carry_out(const detail::Action& action);
  void expect(detail::AttemptId id, AttemptEvent what);
  void expect_exit(detail::AttemptId id, std::optional<detail::Failure> failure);
  bool fails_at_once(int trial, const std::vector<int>& gpus) const;
  bool went_with_its_node(detail::CheckpointId id) const;
  bool happens(double chance) { return chance > 0 && random_.unit() < chance; }

  void each_report(const std::function<void(const detail::ReportRecord&)>& take) override;
  void add(const detail::Effects& effects, const std::vector<detail::TrialRecord>& trials) override;
  void commit() override;
  void end(StudyState state) override;

  Study study_;
  detail::Nodes nodes_;
  Faults faults_;
  Step step_;
  detail::Random random_;
  int batches_ = 0;

  detail::Records records_;
  std::vector<detail::ReportRecord> standing_reports_;
  std::map<detail::CheckpointId, Model> disk_;
  std::set<detail::CheckpointId> damaged_;  ///< Those on the disk that cannot be read.
  std::optional<detail::PrivateFolder> folder_;
  std::optional<detail::Store> sqlite_;
  std::unique_ptr<Driver> driver_;
};

}  // namespace corral::test
