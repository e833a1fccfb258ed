#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "scheduler/placement/allocator.h"
#include "tuning/plan/plan.h"

namespace corral::test {

/// How often things go wrong, for each event.
struct Faults {
  double death = 0;
  double freeze = 0;  ///< The study needs a timeout.iteration.
  double driver_killed = 0;
  double interrupted = 0;
  double trial_stopped = 0;
  double damage = 0;               ///< For each checkpoint that is read from the disk.
  double node_lost = 0;            ///< Never the first. The others are back for the next driver.
  double bad_config = 0;           ///< For each trial. It then fails at once, on any GPU.
  std::vector<int> faulty_gpus{};  ///< Every attempt on one of these fails at once.
};

/// What a simulated trial trains, and what its checkpoints hold.
struct Model {
  std::int64_t steps = 0;
  std::vector<double> weights;
  int returns = 0;  ///< How often the code after the training loop has run on it.
};

using Step = std::function<Metrics(int trial, const Config& config, Model& model)>;

/// A Plan and an Allocator, with ranks, a disk and a store played in memory and on a false clock.
/// The study is resumed until it finishes. Throws Error when a promise of the Plan's is broken.
class Simulation {
 public:
  /// By default each step scores at random.
  Simulation(detail::PlanSpec spec, detail::Nodes nodes, Faults faults = {}, Step step = {});
  Simulation(detail::PlanSpec spec, int gpus, Faults faults = {}, Step step = {})
      : Simulation(std::move(spec), {detail::simulated_node(gpus)}, faults, std::move(step)) {}

  const std::vector<detail::TrialRecord>& run();

  /// What the disk holds as this checkpoint.
  const Model& on_disk(detail::CheckpointId id) const { return disk_.at(id); }

  /// If set, the trainable returns after this many steps. Set it before `run`.
  std::optional<std::int64_t> loop_length;

  std::size_t most_at_once = 0;
  std::size_t checkpoints_lost = 0;
  std::set<std::string> set_aside;  ///< The UUIDs of the GPUs that the Plan has found faulty.
  std::vector<detail::ReportRecord> reports;
  std::vector<detail::Exploit> exploits;

 private:
  struct Ranks {
    detail::AttemptId id;
    detail::Lease lease;
    Model model;
  };

  void start_driver();
  void advance();
  void stop(int trial);
  void lose(std::size_t node);
  bool went_with_its_node(detail::CheckpointId id) const;
  void write_next();
  void place();
  bool fails_at_once(int trial, const std::vector<int>& gpus) const;
  void apply(const detail::Effects& decisions);
  void commit(const detail::Effects& decisions);
  void carry_out(const detail::Action& action);
  void expect(detail::AttemptId id, detail::Event event);
  void deliver(detail::AttemptId id, detail::Event event);
  Model starting_model(int trial);
  bool happens(double chance) { return random_.unit() < chance; }

  detail::PlanSpec spec_;
  detail::Nodes nodes_;
  Faults faults_;
  Step step_;
  detail::Random random_;
  detail::Records store_;
  std::vector<detail::ReportRecord> standing_reports_;
  std::map<detail::CheckpointId, Model> disk_;

  // These die with the driver.
  std::unique_ptr<detail::Allocator> allocator_;
  std::unique_ptr<detail::Plan> plan_;
  detail::Seconds now_{};
  std::optional<std::pair<detail::AttemptId, Model>> requested_;
  std::map<int, Ranks> running_;
  std::set<int> stopped_;
  std::multimap<detail::Seconds, std::pair<detail::AttemptId, detail::Event>> due_;
  std::map<detail::CheckpointId, Model> memory_;
  std::map<detail::CheckpointId, std::size_t> homes_;
  std::set<std::size_t> lost_;
  std::deque<std::pair<detail::CheckpointId, Model>> writes_;
};

}  // namespace corral::test
