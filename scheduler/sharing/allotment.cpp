#include "scheduler/sharing/allotment.h"

#include <algorithm>

#include <fmt/core.h>

#include "scheduler/sharing/even_split.h"

namespace corral::detail {
namespace {

using Uuids = std::vector<std::string>;

/// How many more GPUs the run could have that are not among `these`.
std::ptrdiff_t room_elsewhere(const RunClaim& run, const Uuids& these) {
  return std::ranges::count_if(run.usable, [&](const std::string& uuid) {
    return std::ranges::count(these, uuid) == 0 && !run.holds(uuid);
  });
}

/// Goes through the queue, and finds GPUs for each run in turn.
class QueueWalk {
 public:
  QueueWalk(std::span<const RunClaim> runs, std::size_t own, const std::vector<int>& shares)
      : runs_(runs), own_(own), unserved_(shares), allotment_{.share = shares[own]} {
    for (std::size_t run = 0; run < runs.size(); ++run) {
      surplus_.push_back(runs[run].held_count() - shares[run]);
      if (!runs[run].held.empty() && !runs[run].keeps) givers_.push_back(run);
      for (const HeldGpu& gpu : runs[run].held) {
        held_.insert(gpu.uuid);
        if (run != own) withhold(gpu.uuid, held_by(runs[run]));
      }
    }
    std::ranges::sort(givers_, {},
                      [&](std::size_t run) { return std::pair(!can_pause(run), runs[run].id); });
  }

  void serve(std::size_t waiter, int gpus) {
    Uuids suitable = runs_[waiter].usable;
    for (std::size_t other = 0; other < runs_.size(); ++other) {
      const Uuids spared = to_spare(waiter, gpus, other);
      std::erase_if(suitable,
                    [&](const auto& uuid) { return std::ranges::count(spared, uuid) > 0; });
      if (waiter == own_) keep_for(other, free_among(spared));
    }
    if (waiter == own_) {
      // It chooses the best group among all that is left, so those behind it keep none from it.
      allotment_.allowance.most_gpus = allotment_.share;
      has_chosen_ = true;
    }
    unserved_[waiter] -= gpus;
    const Uuids free = take_free(suitable, gpus);
    if (recall(find_held(waiter, suitable, gpus - free.size()), gpus - free.size()) ||
        !may_fill_gaps())
      keep_for(waiter, free);
  }

  /// For a run whose turn comes only after those that have been served.
  void keep_the_rest_for(std::size_t waiter) {
    if (!may_fill_gaps()) keep_for(waiter, free_among(runs_[waiter].usable));
  }

  const Allotment& allotment() const { return allotment_; }

 private:
  struct Held {
    std::size_t run;
    std::string uuid;
  };

  bool may_fill_gaps() const {
    return runs_[own_].pausing == Pausing::proven && !runs_[own_].keeps;
  }
  bool can_pause(std::size_t run) const { return runs_[run].pausing != Pausing::impossible; }

  /// The GPUs that the waiter must leave alone, because --devices confines `other` to so few that
  /// it might otherwise not find its share.
  Uuids to_spare(std::size_t waiter, int gpus, std::size_t other) const {
    if (other == waiter || unserved_[other] <= 0) return {};
    Uuids left = runs_[other].usable;
    for (const std::size_t run : givers_) {
      const bool stays = run == waiter || (run != other && surplus_[run] <= 0 &&
                                           room_elsewhere(runs_[run], runs_[other].usable) == 0);
      if (stays) std::erase_if(left, [&](const auto& uuid) { return runs_[run].holds(uuid); });
    }
    std::erase_if(left, [&](const auto& uuid) { return taken_.contains(uuid); });
    if (std::ssize(left) - gpus >= unserved_[other]) return {};
    std::ranges::stable_sort(left, {}, [&](const std::string& uuid) {
      return std::pair(!runs_[other].holds(uuid), runs_[waiter].can_use(uuid));
    });
    left.resize(std::min<std::size_t>(left.size(), unserved_[other]));
    return room_elsewhere(runs_[waiter], left) < gpus ? Uuids() : left;
  }

  void withhold(const std::string& uuid, std::string reason) {
    allotment_.allowance.withheld.emplace(uuid, std::move(reason));
  }

  void keep_for(std::size_t waiter, const Uuids& free) {
    if (has_chosen_) return;
    for (const std::string& uuid : free)
      withhold(uuid, fmt::format("is kept for a run that goes first ({})", runs_[waiter].title()));
  }

  Uuids free_among(Uuids uuids) const {
    std::erase_if(uuids,
                  [&](const auto& uuid) { return held_.contains(uuid) || taken_.contains(uuid); });
    return uuids;
  }

  /// Up to `count` of them. Those that this run has no use for go first.
  Uuids take_free(const Uuids& suitable, std::size_t count) {
    Uuids free = free_among(suitable);
    std::ranges::stable_partition(free,
                                  [&](const auto& uuid) { return !runs_[own_].can_use(uuid); });
    free.resize(std::min(free.size(), count));
    taken_.insert(free.begin(), free.end());
    return free;
  }

  /// Up to `count` GPUs of other runs that could be the waiter's. Those beyond a run's share come
  /// first. If they are too few, the waiter is confined, and a run that has elsewhere to go must
  /// move.
  std::vector<Held> find_held(std::size_t waiter, const Uuids& suitable, std::size_t count) const {
    std::vector<Held> found;
    const auto add_from = [&](std::size_t run, std::ptrdiff_t most) {
      for (const HeldGpu& gpu : runs_[run].held) {
        if (most <= 0 || found.size() == count) break;
        if (taken_.contains(gpu.uuid) || std::ranges::count(suitable, gpu.uuid) == 0 ||
            std::ranges::count(found, gpu.uuid, &Held::uuid) > 0)
          continue;
        found.push_back({run, gpu.uuid});
        --most;
      }
    };
    for (const std::size_t run : givers_) add_from(run, surplus_[run]);
    for (const std::size_t run : givers_) {
      if (found.size() < count && run != waiter)
        add_from(run, room_elsewhere(runs_[run], suitable));
    }
    return found;
  }

  /// Returns whether pausing their trials frees the `missing` GPUs. If not, no trial is paused, and
  /// the GPUs of runs that may not fill gaps only get no new ones.
  bool recall(const std::vector<Held>& gpus, std::size_t missing) {
    const bool suffices = gpus.size() == missing && std::ranges::all_of(gpus, [&](const Held& gpu) {
                            return can_pause(gpu.run);
                          });
    for (const Held& gpu : gpus) {
      if (!suffices && runs_[gpu.run].pausing == Pausing::proven) continue;
      taken_.insert(gpu.uuid);
      --surplus_[gpu.run];
      if (gpu.run != own_) continue;
      withhold(gpu.uuid, "is being given back");
      if (suffices) allotment_.recalled.insert(gpu.uuid);
    }
    return suffices;
  }

  std::span<const RunClaim> runs_;
  std::size_t own_;
  std::vector<int> unserved_;  ///< Each run's share, less what has been found for it.
  std::vector<std::size_t>
      givers_;  ///< The runs that may give GPUs back. Those that can pause come first.
  std::vector<int> surplus_;  ///< What each run holds beyond its share, and has not been asked for.
  std::set<std::string> held_;
  std::set<std::string> taken_;  ///< For the runs that have been served.
  bool has_chosen_ = false;
  Allotment allotment_;
};

}  // namespace

Allotment allot(std::span<const RunClaim> runs, std::size_t own, double now) {
  const EvenSplit split = split_evenly(runs, now);
  QueueWalk walk(runs, own, split.shares);
  for (const auto& [run, gpus] : split.queue) walk.serve(run, gpus);
  for (const std::size_t run : split.next) {
    if (run == own) break;
    walk.keep_the_rest_for(run);
  }
  return walk.allotment();
}

std::string held_by(const RunClaim& run) {
  return fmt::format("is held by another corral run ({})", run.title());
}

}  // namespace corral::detail
