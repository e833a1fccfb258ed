#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "runtime/clock.h"
#include "scheduler/topology/topology.h"

namespace corral::detail {

/// Finds how many trials on one GPU, its *crowd*, make the most iterations a second between them.
///
/// It allows two, and then one more each time that the last one has raised the sum by a tenth.
/// Configs differ in speed, so it compares each trial with itself in the smaller crowd where it
/// can. After the first step that does not pay, it goes back by one for good.
class CrowdSearch {
 public:
  /// The most trials that a GPU may have for now.
  int limit() const { return limit_; }

  /// The factor by which one trial more than `limit` changed the sum, once the search has ended.
  std::optional<double> last_gain() const { return last_gain_; }

  void placed(int trial, const GpuId& gpu, Seconds now);

  /// The trial has ended an iteration, of which it `worked` this long.
  void reported(int trial, Seconds worked, Seconds now);
  void left(int trial, Seconds now);

 private:
  struct Crowd {
    int trials = 0;
    Seconds changed_at{};
    Seconds trial_time{};  ///< The integral of `trials` over time, up to `changed_at`.

    int starting = 0;      ///< The trials that have not reported yet, and may not use the GPU yet.
    Seconds last_start{};  ///< The latest first report.

    Seconds trial_time_at(Seconds now) const { return trial_time + (trials * (now - changed_at)); }
    void add(int more, Seconds now);
  };

  /// One trial's latest iterations in a crowd of one size.
  struct Pace {
    std::deque<Seconds> iterations;
    Seconds total{};
    bool is_final = false;

    void add(Seconds worked);
    bool is_known() const;
    double mean() const { return total.count() / static_cast<double>(iterations.size()); }
  };

  struct Member {
    GpuId gpu;
    Seconds began{};       ///< Its current iteration.
    Seconds trial_time{};  ///< Its GPU's, at that time.
    int reports = 0;
    std::pair<int, Seconds> first_iteration{};  ///< Its crowd and its length.
  };

  void add_iteration(int trial, int crowd, Seconds worked);
  std::vector<int> timed_trials() const;
  std::optional<double> measured_gain() const;
  void judge();

  int limit_ = 2;
  std::optional<double> last_gain_;
  std::map<GpuId, Crowd> crowds_;
  std::map<int, Member> members_;
  std::map<int, Pace> at_limit_;     ///< By trial.
  std::map<int, Pace> below_limit_;  ///< In a crowd of one fewer.
};

}  // namespace corral::detail
