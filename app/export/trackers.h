#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "runtime/process/child.h"

namespace corral::detail {

/// Sends a run to the study's `log_to`. Each tracker has a Python process that follows the study's
/// database, so the run never waits for one.
class Trackers {
 public:
  Trackers(const std::vector<std::string>& names, const std::filesystem::path& folder);

  /// Gives the processes a short time to catch up, and warns of each that did not.
  void finish(const std::function<void(const std::string&)>& warn);

 private:
  struct Sender {
    Sender(const Command& words, const Fd& input);

    Command command;
    Child process;
  };

  Fd running_;  ///< Its closing tells the senders that the records are complete.
  std::list<Sender> senders_;
};

}  // namespace corral::detail
