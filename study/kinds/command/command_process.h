#pragma once

#include <array>
#include <vector>

#include "runtime/process/child.h"
#include "study/kinds/command/report_reader.h"

namespace corral::detail {

/// One rank of a command trial, as a child of its host. Its output goes where the host's does. The
/// keeper ends whatever it leaves behind.
class CommandProcess {
 public:
  /// With `take`, its output passes through this process, which hands over each line.
  CommandProcess(const Command& command, SpawnSetup setup, LineSplitter::Take take);

  /// Handles output for up to `timeout`. Once it has exited, handles the rest and gives its status.
  std::optional<ExitStatus> wait(Seconds timeout);

  /// Sends SIGTERM to its process group.
  void terminate() const;

  /// After its exit: handles output until the rest of its process group has exited too.
  void wait_for_group();

 private:
  struct Stream {
    Fd pipe;  ///< Closed at its end.
    LineSplitter lines;
  };

  /// Copies what comes before the deadline, once from each stream.
  void copy_output(TimePoint deadline, bool or_exit);
  void copy_from(Stream& stream);
  void drain();

  LineSplitter::Take take_;
  std::array<Stream, 2> streams_;
  std::vector<char> chunk_;
  pid_t pid_ = 0;
  Fd pidfd_;
};

}  // namespace corral::detail
