#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "corral/checkpoint.h"
#include "runtime/error.h"
#include "tuning/plan/trial_record.h"

/// A checkpoint on disk: a file for each entry, and manifest.json with their sizes and checksums.

namespace corral::detail {

/// A file is missing, or is not what was written.
class DamagedCheckpoint : public Error {
 public:
  using Error::Error;
};

/// The checkpoint is whole, but is not the one that belongs in its folder.
class ForeignCheckpoint : public Error {
 public:
  using Error::Error;
};

/// Tells a study's own checkpoints from those of other studies.
struct StudyIdentity {
  std::string id;
  bool has_unnamed_checkpoints = false;  ///< It is older than ids, and so are some of its own.
};

struct Manifest {
  std::string study;  ///< Its id. Empty if the checkpoint is older than ids.
  int trial = 0;
  std::int64_t iteration = 0;
  std::vector<std::vector<CheckpointPart::Entry>> entries;  ///< By rank.
  std::map<std::string, std::string> checksums;             ///< By path.
};

/// Throws DamagedCheckpoint, or InvalidInput if it is of a newer format.
Manifest parse_manifest(std::string_view text);

/// Writes the folder, which `checkpoint_folder` has named, so that it appears whole or not at all.
/// On return it survives a power cut.
void write_checkpoint(const std::filesystem::path& folder, const StudyIdentity& study,
                      const CheckpointRecord& record, const CheckpointParts& parts);

/// As `write_checkpoint`, but the node that holds the parts writes them, so that they are written
/// once and never pass through this process. `parent_for_nodes` is how that node reaches the
/// folder's parent. Throws ObjectLost if the node is lost.
void write_checkpoint_from_its_node(const std::filesystem::path& folder,
                                    const std::filesystem::path& parent_for_nodes,
                                    const StudyIdentity& study, const CheckpointRecord& record,
                                    const CheckpointParts& parts);

/// As `write_checkpoint`, for files that lie in `draft`, beside the folder. It becomes that folder.
void adopt_checkpoint(const std::filesystem::path& folder, const StudyIdentity& study,
                      const CheckpointRecord& record, const std::filesystem::path& draft);

/// As `read_checkpoint`, but keeps nothing.
void verify_checkpoint(const std::filesystem::path& folder, const StudyIdentity& study,
                       CheckpointId id);

/// Checks every entry as it reads it into shared memory. Throws as `parse_manifest` does, or
/// ForeignCheckpoint. Any other exception says nothing about the checkpoint, which may well be
/// whole.
CheckpointParts read_checkpoint(const std::filesystem::path& folder, const StudyIdentity& study,
                                CheckpointId id, Endpoint& endpoint);

/// Removes the folder, if it exists. An interrupted removal leaves it whole or gone.
void remove_checkpoint(const std::filesystem::path& folder);

}  // namespace corral::detail
