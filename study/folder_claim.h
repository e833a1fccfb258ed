#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "corral/study/study.h"

namespace corral::detail {

/// The folder that `run` will use. It is made at once, since that is what claims a default name,
/// and removed again if nothing has been put in it.
///
/// Within a Slurm job it may instead hold this very study, as an earlier run of the job left it.
class FolderClaim {
 public:
  /// An empty `out` asks for the default. Failures to make the folder are left to its first use.
  FolderClaim(const Study& study, const std::filesystem::path& out);
  FolderClaim(const FolderClaim&) = delete;
  FolderClaim& operator=(const FolderClaim&) = delete;
  ~FolderClaim();

  enum class Content : std::uint8_t {
    other,          ///< Nothing, or a study that `run` must refuse.
    this_study,     ///< Left by another job, or by this one before it was requeued.
    earlier_study,  ///< This job's, from before it was requeued, and with other settings.
  };

  const std::filesystem::path& path() const { return path_; }
  Content content() const { return content_; }

 private:
  bool make(const std::filesystem::path& folder);

  std::filesystem::path path_;
  Content content_ = Content::other;
  std::vector<std::filesystem::path> made_;  ///< The innermost first.
};

}  // namespace corral::detail
