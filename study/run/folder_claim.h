#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "corral/run.h"

namespace corral::detail {

/// The folder that `run` will use. It is made at once, since that is what claims a default name,
/// and removed again if nothing has been put in it.
///
/// Within a batch job it may instead hold this very study, as an earlier run has left it.
class FolderClaim {
 public:
  /// Failures to make the folder are left to its first use.
  FolderClaim(const Study& study, const RunOptions& options);
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;
  ~FolderClaim();

  /// From the worst match to the best.
  enum class Content : std::uint8_t {
    other,        ///< Nothing, or a study that `run` must refuse.
    changed,      ///< This job's, from before it was requeued, and with other settings.
    resubmitted,  ///< Another job's, unfinished, and with the same settings.
    requeued,     ///< This job's, with the same settings but for a later round's trials.
  };

  const std::filesystem::path& path() const { return path_; }
  Content content() const { return content_; }

  /// Call it once the study is stored there. If the folder is empty after that, someone else has
  /// emptied it, perhaps for another study.
  void keep() { made_.clear(); }

 private:
  void claim_default(const Study& study, const ClusterOptions& cluster);
  bool make(const std::filesystem::path& folder);

  std::filesystem::path path_;
  Content content_ = Content::other;
  std::vector<std::filesystem::path> made_;  ///< The innermost first.
};

}  // namespace corral::detail
