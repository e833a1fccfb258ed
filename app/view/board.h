#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "corral/run.h"
#include "tuning/plan/plan.h"

namespace corral::detail {

/// A running study at a glance. Its size does not grow with the study's.
struct Board {
  struct Gpu {
    int number = 0;
    std::vector<int> trials;
    double share = 0;  ///< The sum of theirs.
  };
  struct Node {
    std::string name;
    std::size_t busy_gpus = 0;
    std::size_t gpus = 0;
  };
  struct Row {
    int trial = 0;
    TrialState state = TrialState::pending;
    bool best = false;
    std::int64_t iterations = 0;
    std::vector<std::string> values;  ///< One for each of `metrics`.
    std::string config;
    std::string note;  ///< What it waits for, or why it failed.
    std::string node;
  };

  std::string title;
  double done = 0;  ///< From 0 to 1.
  Seconds elapsed{};
  std::optional<Seconds> left;
  std::string counts;
  std::vector<Gpu> gpus;    ///< Of this machine,
  std::vector<Node> nodes;  ///< or else those of the allocation.
  std::vector<std::string> metrics;
  std::vector<Row> rows;  ///< Those that matter most come first.
  std::size_t more_rows = 0;
  std::vector<std::string> waits;  ///< For trials that have no row, and on how trials are packed.
  std::vector<std::string> events;
};

/// "lr=0.01 momentum=0.9", without the space's constants.
std::string drawn_part(const Space& space, const Config& config);

/// Sums a Plan up, again and again through one run.
class BoardMaker {
 public:
  BoardMaker(const Plan& plan, const Nodes& nodes);

  Board make(Seconds elapsed);

 private:
  /// In whole trials.
  struct Work {
    double done = 0;
    double left = 0;
    Seconds longest{};  ///< The most time that any one trial still needs.
  };

  Work work() const;
  std::optional<Seconds> time_left(const Work& work, Seconds elapsed);
  void add_gpus(Board& board) const;
  void add_nodes(Board& board) const;
  void add_rows(Board& board) const;
  Board::Row row_of(const TrialRecord& trial, const std::vector<std::string>& metrics) const;

  const Study& study_;
  const Nodes& nodes_;
  const Plan& plan_;
  double done_at_start_;
  double done_ = 0;
  std::optional<Seconds> ends_at_;
};

/// The driver keeps its latest board in the study's folder, for `corral status --watch`. That is no
/// record: failures to write it pass in silence, and one of another version reads as nothing.
void post_board(const std::filesystem::path& study, const Board& board);
void remove_board(const std::filesystem::path& study);
std::optional<Board> posted_board(const std::filesystem::path& study);

}  // namespace corral::detail
