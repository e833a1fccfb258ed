#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "corral/study.h"
#include "tuning/packing/crowd_search.h"
#include "tuning/packing/size_model.h"

namespace corral::detail {

/// Decides what share of its GPU each trial gets. It is a part of the Plan.
///
/// Under `pack: auto`, a trial whose size has no bound gets a whole GPU and is measured there. Once
/// it has been through an evaluation and a save, it needs only its size and a margin. Shares stand
/// for memory alone; a CrowdSearch limits how many trials a GPU has.
///
/// Under any setting, a trial that has run out of memory with a share gets whole GPUs from then on.
class Packing {
 public:
  Packing(const Study& study, const Nodes& nodes);

  /// `request`, with the share and the host memory that this trial should reserve.
  Resources fit(Resources request, int trial, const Config& config) const;

  /// Whether ranks that have `held` can take on a config that needs `needed`.
  bool suffices(const Resources& held, const Resources& needed) const;

  /// Whether an attempt with these resources is to send its footprint with its reports.
  bool measures(const Resources& resources) const;

  /// Whether the trial is to save at this report, so that its footprint includes a save.
  bool wants_save(int trial) const;

  /// The most trials that a GPU may have, under `pack: auto`.
  std::optional<int> crowd_limit() const;

  void placed(int trial, const Resources& resources, const std::vector<GpuId>& gpus, Seconds now);

  /// `is_scored` says that the report has the study's metric, and so followed an evaluation.
  void reported(int trial, bool is_scored, Seconds worked, Seconds now);

  /// A measured trial's footprint so far. It counts once the trial has come far enough.
  void weighed(int trial, const Config& config, const std::optional<Footprint>& footprint);

  /// Whether the trial has a whole GPU that it has been measured not to need.
  bool can_shrink(int trial) const;
  void shrunk(int trial);

  /// Call it before `left`, for an attempt that had a share.
  void ran_out_of_memory(int trial);
  void left(int trial, const Config& config, bool has_ended_well, Seconds now);

  /// What `pack: auto` has chosen and why, in one line. Empty under another setting.
  std::string summary() const;

 private:
  struct Attempt {
    bool is_measured = false;
    int scored_reports = 0;
    bool has_saved = false;  ///< It has reported again since its first scored report.
    std::optional<Footprint> footprint{};
    bool counts = false;  ///< That footprint is in the model.
  };

  bool packs() const { return is_automatic_ && obstacle_.empty() && crowd_.limit() > 1; }
  double share_for(std::uint64_t gpu_bytes) const;

  bool is_automatic_;
  std::string obstacle_;         ///< Why `pack: auto` must leave every trial alone, if it must.
  std::uint64_t gpu_bytes_ = 0;  ///< Of the smallest GPU that can be shared.
  std::optional<std::uint64_t> host_bytes_;
  int reports_to_measure_ = 2;
  SizeModel sizes_;
  CrowdSearch crowd_;
  std::map<int, Attempt> attempts_;  ///< Those that are placed, by trial.
  std::set<int> alone_;
};

}  // namespace corral::detail
