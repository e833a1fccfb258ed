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

/// What is on the disk is not what was written.
class DamagedCheckpoint : public Error {
 public:
  using Error::Error;
};

struct Manifest {
  std::vector<std::vector<CheckpointPart::Entry>> entries;  ///< By rank.
  std::map<std::string, std::string> checksums;             ///< By path.
};

/// Throws DamagedCheckpoint, or InvalidInput if it is of a newer format.
Manifest parse_manifest(std::string_view text);

/// Writes the folder, which `checkpoint_folder` has named, so that it appears whole or not at all.
/// On return it survives a power cut.
void write_checkpoint(const std::filesystem::path& folder, const CheckpointRecord& record,
                      const CheckpointParts& parts);

/// Checks every entry as it reads it into shared memory. Throws as `parse_manifest` does.
CheckpointParts read_checkpoint(const std::filesystem::path& folder, Endpoint& endpoint);

/// Removes the folder, if it exists. An interrupted removal leaves it whole or gone.
void remove_checkpoint(const std::filesystem::path& folder);

}  // namespace corral::detail
