#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/fd.h"
#include "scheduler/sharing/run_claim.h"
#include "scheduler/topology/topology.h"

/// Each run shows its claim to the others as a JSON file in the lock folder. The file counts only
/// while its run holds a lock on it, so a dead run's claim is void at once.

namespace corral::detail {

inline constexpr std::size_t kMaxClaimBytes = std::size_t{64} << 10U;
inline constexpr std::size_t kMostClaims = 1024;

/// This run's file. Destruction removes it.
class ClaimFile {
 public:
  explicit ClaimFile(const std::filesystem::path& folder);
  ClaimFile(const ClaimFile&) = delete;
  ClaimFile& operator=(const ClaimFile&) = delete;
  ~ClaimFile() { remove(); }

  /// A claim of this process, with nothing held or wanted.
  RunClaim identity() const;

  /// Call it at least every few seconds, or the others take this run to be suspended. It makes the
  /// file again if that has been deleted. Throws Error.
  void write(const RunClaim& claim);

  void remove();

 private:
  std::filesystem::path path_;
  Fd file_;
};

/// The claims of the live runs that can use or hold any of these GPUs, leaving other GPUs out.
///
/// Other users write these files. So no link is followed, sizes and numbers are bounded, names are
/// made printable, a claim's user is its file's owner, and what cannot be read is passed over. A
/// suspended run keeps what it holds, and waits for nothing.
std::vector<RunClaim> read_claims(const std::filesystem::path& folder,
                                  const std::vector<Gpu>& gpus);

}  // namespace corral::detail
