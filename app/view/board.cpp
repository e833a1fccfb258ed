#include "app/view/board.h"

#include <algorithm>
#include <fstream>
#include <set>

#include <fmt/core.h>

#include "app/view/study_view.h"
#include "corral/codec.h"
#include "runtime/files.h"
#include "runtime/text.h"
#include "tuning/plan/ranking.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kBoardFile = ".board";
constexpr std::size_t kMostRows = 64;
constexpr std::size_t kLeadersOnBoard = 3;
constexpr std::size_t kLatestFailures = 3;

/// A trial ends by the first stop rule that it meets. Without one that tells, it is taken to last
/// as long as those that have completed.
double share_of(const TrialRecord& trial, const StopRules& stop, Seconds usual) {
  constexpr double kNearly = 0.95;
  if (trial.state == TrialState::completed) return 1;
  double share = 0;
  if (stop.iterations)
    share = static_cast<double>(trial.iterations) / static_cast<double>(*stop.iterations);
  if (stop.steps) share = std::max(share, trial.step / *stop.steps);
  if (stop.time) share = std::max(share, trial.run_time / *stop.time);
  if (share == 0 && usual > Seconds()) share = std::min(trial.run_time / usual, kNearly);
  return std::clamp(share, 0.0, 1.0);
}

std::string count_states(const std::vector<TrialRecord>& trials, std::size_t unmade) {
  std::map<TrialState, std::size_t> counts{{TrialState::pending, unmade}};
  for (const TrialRecord& trial : trials) ++counts[trial.state];
  std::vector<std::string> parts;
  for (const auto& [state, count] : counts) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count, to_string(state)));
  }
  return join(parts);
}

std::vector<std::string> columns_of(const Study& study, const Objective& objective) {
  std::vector<std::string> metrics{study.metric};
  for (const std::vector<std::string>& names : {objective.other_metrics(), study.show}) {
    for (const std::string& name : names) {
      if (std::ranges::count(metrics, name) == 0) metrics.push_back(name);
    }
  }
  return metrics;
}

}  // namespace

BoardMaker::BoardMaker(const Plan& plan, const Nodes& nodes)
    : study_(plan.study()), nodes_(nodes), plan_(plan), done_at_start_(work().done) {}

Board BoardMaker::make(Seconds elapsed) {
  const std::size_t unmade = plan_.trials_to_come();
  const Work now = work();
  Board board{.title = study_.name + (nodes_[0].simulated ? " (simulated node)" : ""),
              .done = now.left > 0 ? now.done / (now.done + now.left) : 1,
              .elapsed = elapsed,
              .counts = count_states(plan_.trials(), unmade)};
  if (plan_.winding_up()) {
    board.title += ", stopping";
  } else {
    board.left = time_left(now, elapsed);
  }
  is_allocation(nodes_) ? add_nodes(board) : add_gpus(board);
  add_rows(board);
  if (const std::string packing = plan_.packing().summary(); !packing.empty())
    board.waits.push_back("pack: auto allows " + packing);
  if (unmade > 0 && !plan_.winding_up()) {
    board.waits.push_back(fmt::format("{} not begun: the next {}",
                                      count_of(static_cast<std::int64_t>(unmade), "trial"),
                                      plan_.why_none_starts()));
  }
  return board;
}

std::string drawn_part(const Space& space, const Config& config) {
  std::vector<std::string> parts;
  for (const auto& [name, parameter] : space) {
    const auto* constant = std::get_if<Value>(&parameter.domain);
    if (config.contains(name) && (constant == nullptr || *constant != config.get<Value>(name)))
      parts.push_back(name + "=" + config.get<Value>(name).to_string());
  }
  return join(parts, " ");
}

/// Trials to come are taken to run as far as those that have finished.
BoardMaker::Work BoardMaker::work() const {
  Seconds total{};
  int completed = 0;
  for (const TrialRecord& trial : plan_.trials()) {
    if (trial.state != TrialState::completed) continue;
    total += trial.run_time;
    ++completed;
  }
  const Seconds usual = total / std::max(completed, 1);
  Work work;
  double finished = 1;  // One whole trial stands in for those that have yet to finish.
  double finished_shares = 1;
  for (const TrialRecord& trial : plan_.trials()) {
    const double share = share_of(trial, study_.stop, usual);
    work.done += share;
    if (trial.finished()) {
      ++finished;
      finished_shares += share;
      continue;
    }
    work.left += 1 - share;
    if (share > 0) work.longest = std::max(work.longest, trial.run_time * (1 - share) / share);
  }
  work.left += static_cast<double>(plan_.trials_to_come()) * finished_shares / finished;
  return work;
}

/// At this run's pace so far. It is judged when there is progress, and counts down in between.
std::optional<Seconds> BoardMaker::time_left(const Work& work, Seconds elapsed) {
  done_at_start_ =
      std::min(done_at_start_, work.done);  // Trials may have gone back to checkpoints.
  if (std::exchange(done_, work.done) != work.done && work.done > done_at_start_)
    ends_at_ = elapsed + std::max(elapsed * work.left / (work.done - done_at_start_), work.longest);
  std::optional<Seconds> end = ends_at_;
  if (study_.timeout.study)
    end = std::min(end.value_or(*study_.timeout.study), *study_.timeout.study);
  if (!end) return std::nullopt;
  return std::max(*end - elapsed, Seconds());
}

void BoardMaker::add_gpus(Board& board) const {
  std::map<int, Board::Gpu> held;
  for (const Gpu& gpu : nodes_[0].gpus) held[gpu.number];
  for (const TrialRecord& trial : plan_.trials()) {
    if (!plan_.holds_gpus(trial.id)) continue;
    for (const int gpu : trial.gpus) {
      held[gpu].trials.push_back(trial.id);
      held[gpu].share += trial.gpu_share;
    }
  }
  for (auto& [number, gpu] : held) board.gpus.emplace_back(std::move(gpu)).number = number;
}

void BoardMaker::add_nodes(Board& board) const {
  std::map<std::string_view, std::set<int>> busy;
  for (const TrialRecord& trial : plan_.trials()) {
    if (plan_.holds_gpus(trial.id)) busy[trial.node].insert(trial.gpus.begin(), trial.gpus.end());
  }
  for (const Topology& node : nodes_)
    board.nodes.push_back({node.name, busy[node.name].size(), node.gpus.size()});
}

void BoardMaker::add_rows(Board& board) const {
  const Objective& objective = plan_.objective();
  std::vector<const TrialRecord*> running;
  std::vector<const TrialRecord*> waiting;
  std::vector<const TrialRecord*> failed;
  std::vector<const TrialRecord*> leaders;
  for (const TrialRecord& trial : plan_.trials()) {
    if (trial.state == TrialState::failed) {
      failed.push_back(&trial);
      continue;
    }
    if (!trial.finished())
      (trial.state == TrialState::running ? running : waiting).push_back(&trial);
  }
  for (const Standing& standing : ranking_of(objective, plan_.trials(), kLeadersOnBoard)) {
    if (standing.feasible) leaders.push_back(&plan_.trials()[standing.trial]);
  }
  std::ranges::reverse(failed);
  failed.resize(std::min(failed.size(), kLatestFailures));

  std::vector<const TrialRecord*> chosen;
  const auto choose = [&](std::span<const TrialRecord* const> trials, std::size_t most) {
    for (const TrialRecord* trial : trials.first(std::min(trials.size(), most))) {
      if (chosen.size() < kMostRows && std::ranges::count(chosen, trial) == 0)
        chosen.push_back(trial);
    }
  };
  choose(leaders, 1);
  choose(failed, 1);
  choose(waiting, 1);
  for (const auto* trials : {&running, &leaders, &failed, &waiting}) choose(*trials, kMostRows);

  board.metrics = columns_of(study_, objective);
  for (const TrialRecord* trial : chosen) board.rows.push_back(row_of(*trial, board.metrics));
  if (!leaders.empty()) board.rows[0].best = true;
  board.more_rows = plan_.trials().size() - chosen.size();
}

Board::Row BoardMaker::row_of(const TrialRecord& trial,
                              const std::vector<std::string>& metrics) const {
  Board::Row row{.trial = trial.id,
                 .state = trial.state,
                 .iterations = trial.iterations,
                 .config = drawn_part(study_.space, trial.config),
                 .note = trial.state == TrialState::failed && trial.failure
                             ? gist_of(trial.failure->message)
                             : trial.waiting_for,
                 .node = trial.node};
  const Objective& objective = plan_.objective();
  Metrics values = objective.values(trial);
  values.insert(trial.metrics.begin(), trial.metrics.end());
  for (const std::string& name : metrics) {
    const auto found = values.find(name);
    row.values.push_back(found == values.end() ? "-" : Value(found->second).to_string());
  }
  if (const double cost = objective.score(trial).cost; std::isfinite(cost))
    row.values[0] = Value(cost_of(cost, objective.mode)).to_string();
  return row;
}

void post_board(const fs::path& study, const Board& board) {
  const fs::path draft = (study / kBoardFile) += ".new";
  std::error_code ignored;
  if ((std::ofstream(draft, std::ios::binary) << encode(board)).flush())
    fs::rename(draft, study / kBoardFile, ignored);
}

void remove_board(const fs::path& study) {
  std::error_code ignored;
  fs::remove(study / kBoardFile, ignored);
}

std::optional<Board> posted_board(const fs::path& study) {
  try {
    return decode<Board>(try_read_file(study / kBoardFile).value_or(""));
  } catch (const DecodeError&) {
    return std::nullopt;
  }
}

}  // namespace corral::detail
