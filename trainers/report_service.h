#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "corral/checkpoint.h"
#include "corral/handle.h"
#include "trainers/shared_values.h"
#include "tuning/packing/footprint.h"
#include "tuning/plan/permit.h"
#include "tuning/plan/trial_record.h"

/// The messages between the driver and a trial's ranks, and the actor that receives them.

namespace corral::detail {

/// How one rank's part of an attempt has ended.
struct RankOutcome {
  std::optional<Failure> failure;  ///< Its kind is set if the rank knows it.
  int signal = 0;                  ///< The signal that killed the rank's command, or 0.
  bool reusable = false;           ///< Whether the rank could serve another attempt.
};

/// Where a trainable begins, at the start of an attempt or after a restore.
struct TrialStart {
  Config config;
  std::int64_t iteration = 0;
  CheckpointParts state;          ///< Empty for a fresh start.
  std::filesystem::path files{};  ///< For a command, the checkpoint's folder in place of `state`.
  double step = 0;                ///< In the study's unit.
};

struct AttemptSpec {
  std::string trainable;
  int trial = 0;
  int attempt = 0;
  std::uint64_t seed = 0;
  std::filesystem::path folder;
  TrialStart start;
  std::string metric;
  std::filesystem::path directory;      ///< The working directory. Empty leaves it unchanged.
  std::filesystem::path copies_stem{};  ///< Begins the paths of a command's SavedFiles.
  double gpu_share = 1;
  bool is_measured = false;  ///< Each submission is to have the trial's footprint.
};

/// The driver's answer to a report, which is the same for all ranks.
namespace verdict {
struct Continue {
  std::optional<double> gpu_share{};  ///< Its share from now on. It is then measured no more.
  Permit permit{};
};
struct Save {
  bool is_last = false;  ///< The ranks will be told to leave afterwards.
};
struct Leave {};
}  // namespace verdict

/// A TrialStart tells the ranks to restore from it.
using Verdict = std::variant<verdict::Continue, verdict::Save, verdict::Leave, TrialStart>;

struct RankReport {
  Metrics metrics;
  bool last = false;
  bool is_new = true;    ///< False if the trainable has returned without a new score.
  Seconds worked{};      ///< Time spent on this iteration, without set-up and waits for the driver.
  bool went_on = false;  ///< By a Permit. Only rank 0 submits it, and does not wait for the answer.
};

/// A rank's share of a checkpoint.
struct SavedPart {
  CheckpointPart part;
  bool is_filling = false;  ///< Its buffer cannot be read until the rank has submitted Filled.
};

/// The driver answers it without waiting for the other ranks.
struct Filled {
  std::string error;  ///< If it is not empty, the buffer will never be whole.
};

/// A command's answer to a request to save.
struct SavedFiles {
  std::string
      folder;  ///< The name of the copy of its save. Empty if it has made none at that report.
};

/// A warning for the user. The driver answers it without waiting for the other ranks.
struct Remark {
  std::string text;
};

/// All that a rank tells the driver during an attempt.
struct Submission {
  int trial = 0;
  int attempt = 0;
  int rank = 0;
  std::variant<RankReport, SavedPart, Remark, SavedFiles, Filled> body;
  std::optional<Footprint> footprint{};
};

/// The actor in the driver that ranks call. It queues submissions, which the driver answers once
/// every rank of the trial has sent one.
class ReportService {
 public:
  using Waiting = std::pair<Submission, Reply<Verdict>>;

  static constexpr auto interface() {
    return Actor<ReportService()>("ReportService")
        .method<&ReportService::submit>("submit")
        .method<&ReportService::must_stop>("must_stop")
        .method<&ReportService::ask_shared>("ask_shared")
        .method<&ReportService::give_shared>("give_shared");
  }

  explicit ReportService(std::function<bool(int)> must_stop) : must_stop_(std::move(must_stop)) {}

  void submit(Reply<Verdict> reply, Submission submission) {
    queue_.emplace_back(std::move(submission), std::move(reply));
  }

  bool must_stop(int trial) const { return must_stop_(trial); }

  void ask_shared(Reply<Ref> reply, const std::string& name, int trial) {
    shared_.ask(name, trial, std::move(reply));
  }

  void give_shared(const std::string& name, int trial, Ref value) {
    shared_.give(name, trial, std::move(value));
  }

  void forget(int trial) { shared_.forget(trial); }

  std::vector<Waiting> take() { return std::exchange(queue_, {}); }

 private:
  std::function<bool(int)> must_stop_;
  std::vector<Waiting> queue_;
  SharedValues shared_;
};

}  // namespace corral::detail
