#pragma once

#include <deque>
#include <optional>

#include "study/kinds/command/event_files.h"
#include "study/kinds/command/invocation.h"
#include "study/kinds/command/report_reader.h"
#include "study/kinds/command/save_watcher.h"
#include "trainers/memory_meter.h"
#include "trainers/report_service.h"

namespace corral::detail {

/// Speaks to the driver for a command, on rank 0. The command waits for no answer, so a request to
/// save is answered when its next report shows which save is whole, and that report waits till
/// then.
class Reporter {
 public:
  /// `saves` is null if corral does not checkpoint the command. Make it before the command starts.
  Reporter(const CommandSpec& spec, const Handle<ReportService>& reports, SaveWatcher* saves);

  void take_line(std::string_view line);

  /// Sends what is due. Returns how soon it should be called again.
  Seconds work();

  /// Sends the reports that are left, when the command has ended in any way.
  void flush();

  /// When all ranks have exited with status 0. Throws if the command tried to report and never
  /// could.
  void finish();

 private:
  struct Queued {
    RankReport report;
    FileStamps save_before;  ///< The checkpoint of the report before it.
  };

  void read_event_files();
  void queue(Metrics metrics);
  void note_unreadable(const Error& error);
  void send_queued();
  void answer_save(const FileStamps& files);
  void submit(decltype(Submission::body) body);
  std::string why_silent() const;

  const CommandSpec& spec_;
  const Handle<ReportService>& reports_;
  SaveWatcher* saves_;
  ReportReader reader_;
  std::optional<EventFiles> event_files_;
  TimePoint next_read_of_files_;
  std::optional<MemoryMeter> meter_;
  TimePoint next_reading_of_meter_;

  std::deque<Queued> queue_;
  bool has_reported_ = false;
  TimePoint last_report_ = Clock::now();
  Seconds longest_interval_{};
  std::optional<TimePoint> owes_save_until_;
  bool is_dismissed_ = false;
  std::string unreadable_;
  std::deque<std::string> last_lines_;  ///< Until it has reported.
};

}  // namespace corral::detail
