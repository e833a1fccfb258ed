#include "scheduler/sharing/even_split.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>
#include <utility>

namespace corral::detail {
namespace {

/// A run whose turn has come keeps its place in the queue for this long, so that it can fill its
/// share.
constexpr double kSecondsToFill = 5;

/// Finds each run as many GPUs as it has been promised, among those that it can use. It is a
/// bipartite matching, grown by augmenting paths.
class Matching {
 public:
  explicit Matching(std::span<const RunClaim> runs) : runs_(runs) {}

  /// The GPU is not to be had by anyone else.
  void remove(std::string_view uuid) { removed_.insert(uuid); }

  /// Promises the run all of `count` more GPUs, or none.
  bool add(std::size_t run, int count) {
    const auto before = owners_;
    for (int i = 0; i < count; ++i) {
      std::set<std::string_view> tried = removed_;
      if (augment(run, tried)) continue;
      owners_ = before;
      return false;
    }
    return true;
  }

  /// Whether `add` could succeed if nothing had been promised.
  bool could_ever_add(std::size_t run, int count) const {
    return count <= std::ranges::count_if(runs_[run].usable, [&](const std::string& uuid) {
             return !removed_.contains(uuid);
           });
  }

 private:
  bool augment(std::size_t run, std::set<std::string_view>& tried) {
    return std::ranges::any_of(runs_[run].usable, [&](const std::string& uuid) {
      const auto owner = owners_.find(uuid);
      const bool is_taken = owner != owners_.end();
      if (is_taken && owner->second == run) return false;
      if (!tried.insert(uuid).second || (is_taken && !augment(owner->second, tried))) return false;
      owners_[uuid] = run;
      return true;
    });
  }

  std::span<const RunClaim> runs_;
  std::set<std::string_view> removed_;
  std::map<std::string_view, std::size_t> owners_;
};

/// Orders those who ask for `more` and have `count`: all get a first group before any gets a
/// second.
int level_of(int count, int more) { return count == 0 ? 0 : count + more; }

class Filling {
 public:
  Filling(std::span<const RunClaim> runs, double now) : runs_(runs), now_(now), matching_(runs) {
    split_.shares.resize(runs.size());
    for (std::size_t run = 0; run < runs.size(); ++run) {
      open_.insert(run);
      if (!runs[run].keeps) continue;
      for (const HeldGpu& gpu : runs[run].held) matching_.remove(gpu.uuid);
      give(run, runs[run].held_count());
    }
  }

  EvenSplit fill() {
    while (const std::optional<std::size_t> run = neediest()) {
      const int step = step_of(*run);
      if (!matching_.add(*run, step)) {
        pass_over(*run);
        continue;
      }
      give(*run, step);
      if (split_.shares[*run] > runs_[*run].held_count()) split_.queue.push_back({*run, step});
    }
    return split_;
  }

 private:
  void give(std::size_t run, int gpus) {
    split_.shares[run] += gpus;
    of_users_[runs_[run].user] += gpus;
  }

  /// No run that holds nothing may pass an earlier one, unless that one must wait for kept GPUs.
  void pass_over(std::size_t run) {
    open_.erase(run);
    const RunClaim& claim = runs_[run];
    if (!is_empty_handed(run) || !matching_.could_ever_add(run, claim.group_size)) return;
    split_.next.push_back(run);
    std::erase_if(open_, [&](std::size_t later) {
      return is_empty_handed(later) && claim.competes_with(runs_[later]);
    });
  }

  bool is_empty_handed(std::size_t run) const {
    return runs_[run].held.empty() && split_.shares[run] == 0;
  }

  /// What the run holds is counted first. It may be groups of other sizes than its next.
  int step_of(std::size_t run) const {
    const int uncounted = runs_[run].held_count() - split_.shares[run];
    return uncounted > 0 ? std::min(uncounted, runs_[run].group_size) : runs_[run].group_size;
  }

  /// Less goes first. Among runs that have left the queue the one that holds more does, so that no
  /// GPU moves without need.
  auto rank_of(std::size_t run, int count, double since) const {
    const RunClaim& claim = runs_[run];
    const bool has_left =
        !claim.held.empty() && (!claim.waits() || now_ - claim.served_at >= kSecondsToFill);
    return std::tuple(level_of(count, step_of(run)), has_left, has_left ? -claim.held_count() : 0,
                      since, std::string_view(claim.id));
  }

  std::optional<std::size_t> neediest() {
    std::erase_if(open_, [&](std::size_t run) {
      return split_.shares[run] + step_of(run) > runs_[run].wanted;
    });
    const auto among_runs = [&](std::size_t run) {
      return rank_of(run, split_.shares[run], runs_[run].since);
    };
    std::map<std::string_view, std::size_t> firsts;
    for (const std::size_t run : open_) {
      std::size_t& first = firsts.try_emplace(runs_[run].user, run).first->second;
      if (among_runs(run) < among_runs(first)) first = run;
    }
    if (firsts.empty()) return std::nullopt;
    const auto among_users = [&](const auto& entry) {
      return rank_of(entry.second, of_users_[entry.first], runs_[entry.second].first_since);
    };
    return std::ranges::min_element(firsts, {}, among_users)->second;
  }

  std::span<const RunClaim> runs_;
  double now_;
  Matching matching_;
  std::set<std::size_t> open_;  ///< The runs that may get more.
  std::map<std::string_view, int> of_users_;
  EvenSplit split_;
};

/// A user's runs may hold more than their shares until their work ends. So the queue is ordered by
/// what each user really holds.
void put_poorest_users_first(std::vector<EvenSplit::Due>& queue, std::span<const RunClaim> runs) {
  std::map<std::string_view, int> counts;
  for (const RunClaim& run : runs) counts[run.user] += run.held_count();
  std::multimap<int, EvenSplit::Due> ordered;
  for (const EvenSplit::Due& due : std::exchange(queue, {})) {
    int& count = counts[runs[due.run].user];
    ordered.emplace(level_of(count, due.gpus), due);
    count += due.gpus;
  }
  for (const auto& entry : ordered) queue.push_back(entry.second);
}

}  // namespace

EvenSplit split_evenly(std::span<const RunClaim> runs, double now) {
  EvenSplit split = Filling(runs, now).fill();
  put_poorest_users_first(split.queue, runs);
  return split;
}

}  // namespace corral::detail
