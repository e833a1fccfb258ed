#pragma once

#include <optional>

#include "study/kinds/command/invocation.h"
#include "study/kinds/command/port.h"
#include "trainers/report_service.h"

namespace corral::detail {

/// The actor that a command trial's ranks are. Each runs the command as its child, and rank 0 turns
/// the lines that it prints into reports.
class CommandHost {
 public:
  static constexpr auto interface() {
    return Actor<CommandHost()>("CommandHost").method<&CommandHost::run>("run");
  }

  /// Returns when the command has exited. When the group is told to end, it gets SIGTERM.
  RankOutcome run(const CommandSpec& spec, const Handle<ReportService>& reports);

 private:
  RankOutcome run_command(CommandSpec spec, const Handle<ReportService>& reports);

  std::optional<PortClaim> port_;  ///< Rank 0 keeps it until the whole group ends.
};

}  // namespace corral::detail
