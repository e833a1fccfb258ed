#pragma once

#include <map>
#include <string>

#include "corral/checkpoint.h"

namespace corral::detail {

/// One rank's part of a checkpoint, on its way from the trial's state into a shared buffer.
class PendingSave {
 public:
  /// Takes what has been put into `checkpoint`, and allocates the buffer.
  PendingSave(Checkpoint& checkpoint, Endpoint& endpoint);

  const CheckpointPart& part() const { return blank_.part; }

  /// The GPU memory that `snapshot` would take. It is 0 if a snapshot cannot be made, or would not
  /// let training go on much sooner than `fill` does.
  std::size_t snapshot_bytes() const;

  /// After this, the trial's state may change, and any thread may call `fill`.
  void snapshot() const;

  /// Writes the buffer, and frees the snapshot.
  void fill();

 private:
  std::map<std::string, PendingEntry> entries_;
  BlankPart blank_;
};

}  // namespace corral::detail
