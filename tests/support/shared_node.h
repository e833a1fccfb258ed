#pragma once

#include <map>
#include <string>

#include "runtime/random.h"
#include "scheduler/sharing/fair_share.h"
#include "tuning/plan/plan.h"

namespace corral::test {

/// Plays several runs on one node, each with the real Plan, Allocator and FairShare, on a false
/// clock. Throws Error when a promise of theirs is broken.
class SharedNode {
 public:
  struct Work {
    std::string user;
    int gpus = 1;
    double gpu_share = 1;
    int trials = 1'000'000;
    std::int64_t iterations = 1'000'000;  ///< Each takes about a second.
    bool checkpoints = true;
    bool keeps = false;
    bool require_nvlink = false;
    std::optional<std::string> devices{};
  };

  static constexpr detail::Seconds kMinStay{5};

  /// With the chance `staleness`, a run acts on claims that it read earlier, and only the GPUs'
  /// locks keep it off another's.
  explicit SharedNode(detail::Topology node, std::uint64_t seed = 0, double staleness = 0)
      : node_(std::move(node)), random_(seed), staleness_(staleness) {}

  /// Returns the run's number.
  int start(const Work& work);
  void kill(int run) { runs_.erase(run); }
  void pass(double seconds);

  bool is_running(int run) const { return runs_.contains(run); }
  int gpus_of(int run) const;
  std::int64_t reports_of(int run) const { return reports_.at(run); }

  /// A line for each run's claim.
  std::string describe() const;

  int pauses = 0;
  int refusals = 0;  ///< Of leases whose GPUs another run had locked.

 private:
  struct Attempt {
    detail::AttemptId id;
    std::optional<detail::Lease> lease{};
    std::optional<detail::Seconds> recall{};
  };

  struct Run {
    detail::Plan plan;
    detail::Allocator allocator;
    detail::FairShare share;
    std::map<int, Attempt> attempts{};
    std::multimap<double, detail::Event> due{};
  };

  void read_claims(int number, Run& run) const;
  void advance(int number, Run& run);
  void place(int number, Run& run);
  void handle(int number, Run& run, const detail::Event& event);
  void carry_out(Run& run, const detail::Action& action);
  bool is_locked_by_another(int number, const std::vector<detail::Gpu>& gpus) const;

  detail::Topology node_;
  detail::Random random_;
  double staleness_;
  double now_ = 1000;
  std::map<int, Run> runs_;
  std::map<int, std::int64_t> reports_;
};

}  // namespace corral::test
