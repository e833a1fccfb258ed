#include "study/kinds/command/reporter.h"

#include <algorithm>

#include <fmt/core.h>

#include "actors/rank.h"
#include "runtime/error.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

constexpr Seconds kRest{0.05};
constexpr std::size_t kLinesShown = 5;
constexpr std::size_t kLongestLineShown = 200;

}  // namespace

Reporter::Reporter(const CommandSpec& spec, const Handle<ReportService>& reports,
                   SaveWatcher* saves)
    : spec_(spec), reports_(reports), saves_(saves), reader_(spec.metric, spec.metric_pattern) {
  if (spec.gpu.is_measured) meter_.emplace(current_rank().placement);
  if (spec.tensorboard.empty()) return;
  const std::string folder = Placeholders(spec.values).fill(spec.tensorboard).value_or("");
  event_files_.emplace(spec.directory / folder, spec.metric);
}

void Reporter::take_line(std::string_view line) {
  if (!has_reported_) {
    last_lines_.emplace_back(line.substr(0, kLongestLineShown));
    if (last_lines_.size() > kLinesShown) last_lines_.pop_front();
  }
  std::optional<Metrics> metrics;
  try {
    metrics = reader_.read(line);
  } catch (const Error& error) {
    note_unreadable(error);
  }
  if (metrics) queue(std::move(*metrics));
}

Seconds Reporter::work() {
  if (meter_ && Clock::now() >= next_reading_of_meter_) {
    meter_->read();
    next_reading_of_meter_ = deadline_after(kRest);
  }
  if (Clock::now() >= next_read_of_files_) read_event_files();
  send_queued();
  if (owes_save_until_ && Clock::now() > *owes_save_until_) answer_save({});
  if (saves_ == nullptr || is_dismissed_) return kRest;
  return std::min(kRest, saves_->work(owes_save_until_.has_value()));
}

void Reporter::flush() {
  read_event_files();
  send_queued();
}

void Reporter::finish() {
  if (!has_reported_ && !unreadable_.empty()) throw Error(unreadable_);
  if (!has_reported_ && spec_.restored.folder.empty()) submit(Remark{why_silent()});
  if (saves_ == nullptr) return;
  FileStamps last = saves_->last_save();
  if (owes_save_until_) answer_save(std::exchange(last, {}));
  if (!is_dismissed_) submit(RankReport{.last = true, .is_new = false});
  if (owes_save_until_) answer_save(last);
}

void Reporter::read_event_files() {
  if (!event_files_) return;
  constexpr int kRestPerRead = 10;
  const TimePoint began = Clock::now();
  std::vector<Metrics> reports;
  try {
    reports = event_files_->read();
  } catch (const Error& error) {
    note_unreadable(error);
  }
  next_read_of_files_ = deadline_after((Clock::now() - began) * kRestPerRead);
  for (Metrics& metrics : reports) queue(std::move(metrics));
}

void Reporter::queue(Metrics metrics) {
  FileStamps save = saves_ == nullptr ? FileStamps() : saves_->report();
  // Some scripts begin by evaluating what they have restored, at the step that it was saved at.
  const auto step = metrics.find(spec_.unit);
  if (!has_reported_ && !spec_.restored.folder.empty() && step != metrics.end() &&
      step->second <= spec_.restored.step)
    return;
  has_reported_ = true;
  // The command does not wait for the answer, so all of its time counts as work.
  const TimePoint before = std::exchange(last_report_, Clock::now());
  longest_interval_ = std::max<Seconds>(longest_interval_, last_report_ - before);
  queue_.push_back(
      {{.metrics = std::move(metrics), .worked = last_report_ - before}, std::move(save)});
}

/// One garbled line must not cost hours of training.
void Reporter::note_unreadable(const Error& error) {
  if (unreadable_.empty()) submit(Remark{unreadable_ = error.what()});
}

void Reporter::send_queued() {
  for (; !queue_.empty(); queue_.pop_front()) {
    if (owes_save_until_) answer_save(queue_.front().save_before);
    submit(std::move(queue_.front().report));
  }
}

void Reporter::answer_save(const FileStamps& files) {
  owes_save_until_.reset();
  submit(SavedFiles{saves_->take(files)});
}

void Reporter::submit(decltype(Submission::body) body) {
  if (meter_) meter_->read();
  const Verdict verdict = reports_
                              .call<&ReportService::submit>(
                                  Submission{spec_.values.trial, spec_.attempt, 0, std::move(body),
                                             meter_ ? meter_->footprint() : std::nullopt})
                              .get();
  if (const auto* go_on = std::get_if<verdict::Continue>(&verdict); go_on && go_on->gpu_share)
    meter_.reset();
  is_dismissed_ = is_dismissed_ || std::holds_alternative<verdict::Leave>(verdict);
  // A command that is to end may never report again, and never exit either.
  if (const auto* save = std::get_if<verdict::Save>(&verdict))
    owes_save_until_ = save->is_last ? deadline_after(spec_.grace + 2 * longest_interval_) : kNever;
}

std::string Reporter::why_silent() const {
  std::string why =
      R"(it printed no line such as corral: {"loss": 0.31}; for other lines, give a metric_pattern)";
  if (!spec_.metric_pattern.empty())
    why = fmt::format("metric_pattern '{}' matched none of its lines", spec_.metric_pattern);
  if (event_files_) {
    why = fmt::format("TensorBoard's files below {} have no scalar '{}'; {}", spec_.tensorboard,
                      spec_.metric, suggest(spec_.metric, keys_of(event_files_->seen())));
  }
  std::string text = "it ended with no report: " + why;
  for (const std::string& line : last_lines_) text += "\n  | " + line;
  return text;
}

}  // namespace corral::detail
