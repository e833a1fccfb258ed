// The commands that attend to a study while another process runs it.

#include <unistd.h>

#include <array>
#include <fstream>
#include <thread>

#include <fmt/core.h>

#include "app/cli/commands.h"
#include "app/view/board_view.h"
#include "app/view/study_view.h"
#include "runtime/json.h"
#include "runtime/process/output.h"
#include "runtime/text.h"
#include "study/interrupt.h"
#include "study/run/run_study.h"
#include "study/spec/space_settings.h"
#include "study/store/driver_lock.h"
#include "study/store/reading.h"
#include "study/store/stop_requests.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

void pause_briefly() { std::this_thread::sleep_for(std::chrono::milliseconds(200)); }

bool has_finished(const fs::path& folder, int trial) {
  return read_trial_state(folder, trial).value_or(TrialState::pending) >= TrialState::completed;
}

const TrialResult& trial_of(const StudyResult& result, int id) {
  if (id >= 0 && id < std::ssize(result.trials)) return result.trials[id];
  throw InvalidInput(fmt::format("the study has no trial {}; it has made {}, numbered from 0", id,
                                 count_of(std::ssize(result.trials), "trial")));
}

/// Keeps tabs, and the returns of progress bars.
std::string printable_log(std::string_view text) {
  std::string safe;
  for (std::size_t kept = 0; (kept = text.find_first_of("\t\r")) != std::string_view::npos;) {
    safe += printable(text.substr(0, kept)) + text[kept];
    text.remove_prefix(kept + 1);
  }
  return safe + printable(text);
}

/// Prints a file as it grows, up to a line's end, so that no letter or escape code is cut in two.
class LogCopier {
 public:
  explicit LogCopier(fs::path file) : file_(std::move(file)) {}

  /// False if nobody reads stdout any more.
  bool copy(bool is_last) {
    constexpr std::size_t kLongestLine = std::size_t{1} << 20U;
    if (!log_.is_open()) log_.open(file_, std::ios::binary);
    log_.clear();
    std::array<char, 65536> chunk{};
    do {
      log_.read(chunk.data(), chunk.size());
      pending_.append(chunk.data(), log_.gcount());
      const bool all = (is_last && !log_) || pending_.size() > kLongestLine;
      const std::size_t whole = all ? pending_.size() : pending_.find_last_of("\r\n") + 1;
      print(printable_log(without_colours(std::string_view(pending_).substr(0, whole))));
      pending_.erase(0, whole);
    } while (log_ && std::ferror(stdout) == 0);
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
  }

 private:
  fs::path file_;
  std::ifstream log_;
  std::string pending_;
};

}  // namespace

ExitCode watch_command(const Arguments& arguments) {
  constexpr Seconds kPlainPeriod{30};
  constexpr Seconds kSilenceWorthSaying{10};
  require_study(arguments.path);
  const Interrupt interrupt;
  {
    Terminal terminal(stdout);
    TimePoint next_plain = Clock::now();
    std::pair heard(Seconds(-1), Clock::now());
    for (; DriverLock::is_held(arguments.path); pause_briefly()) {
      if (Interrupt::count() > 0 || std::ferror(stdout) != 0) return ExitCode::interrupted;
      std::optional<Board> board = posted_board(arguments.path);
      if (!board || arguments.json) continue;
      if (heard.first != board->elapsed) heard = {board->elapsed, Clock::now()};
      if (const Seconds silence = Clock::now() - heard.second; silence > kSilenceWorthSaying)
        board->waits.push_back("The driver is suspended or stuck: silent for " +
                               format_duration(silence));
      if (terminal.is_live()) {
        terminal.draw(draw_board(*board, terminal.size()));
      } else if (Clock::now() >= next_plain) {
        terminal.print(format_board(*board));
        next_plain = deadline_after(kPlainPeriod);
      }
    }
  }
  const StudyResult result = read_result(arguments.path);
  arguments.json ? print_json(status_json(result)) : print(format_summary(result));
  return result.state == StudyState::died ? ExitCode::failed : ExitCode::done;
}

ExitCode logs_command(const Arguments& arguments) {
  const StudyResult result = read_result(arguments.path);
  const int id = arguments.trial.value_or(0);
  if (!arguments.follow || result.state != StudyState::running || id < 0) trial_of(result, id);
  const fs::path folder = trial_folder(arguments.path, id);
  const fs::path file = log_of_rank(folder, arguments.rank);
  const bool may_come = arguments.follow && !fs::exists(log_of_rank(folder, 0));
  if (!fs::exists(file) && !may_come) {
    int ranks = 0;
    while (fs::exists(log_of_rank(folder, ranks))) ++ranks;
    throw InvalidInput(ranks == 0
                           ? fmt::format("trial {} has no log yet; --follow waits for it", id)
                           : fmt::format("trial {} has no rank {}; it has {}, numbered from 0", id,
                                         arguments.rank, count_of(ranks, "rank")));
  }
  LogCopier copier(file);
  while (arguments.follow && copier.copy(/*is_last=*/false) &&
         DriverLock::is_held(arguments.path) && !has_finished(arguments.path, id))
    pause_briefly();
  if (arguments.follow) pause_briefly();  // A finished trial's ranks may still be on their way out.
  copier.copy(/*is_last=*/true);
  return ExitCode::done;
}

ExitCode steer_command(const Arguments& arguments) {
  SteerOptions options{.devices = arguments.devices, .overrides = arguments.overrides};
  for (const std::string& text : arguments.added) {
    const Setting config = Setting::parse(text, "--add");
    if (!config.is_map()) config.fail("expected a config, as in --add '{lr: 0.01, batch: 64}'");
    options.add.push_back(read_config(config));
  }
  if (!options.devices && options.overrides.empty() && options.add.empty())
    throw InvalidInput("say what to change, with --devices, --trials, --add or --set");
  const std::vector<std::string> changes = steer(arguments.path, options);
  if (arguments.json) {
    print_json(Value::Map{{"changes", list_of(changes)}});
  } else {
    print(
        printable(changes.empty() ? "The study has those settings already." : join(changes, "\n")) +
        "\n");
  }
  return ExitCode::done;
}

ExitCode stop_command(const Arguments& arguments) {
  const fs::path& folder = arguments.path;
  const StopTarget target = arguments.trial;
  StudyResult result = read_result(folder);
  const bool was_over = target ? trial_of(result, *target).state >= TrialState::completed
                               : result.state != StudyState::running;
  if (!was_over) {
    if (result.state != StudyState::running)
      throw InvalidInput("the study is not running, so there is no trial to stop; first: " +
                         resume_line(folder));
    std::fputs("Stopping at the next report. This command only waits, and may be left.\n", stderr);
    // Again and again, since a driver that has just begun drops what it finds as stale.
    for (; DriverLock::is_held(folder) && !(target && has_finished(folder, *target));
         pause_briefly())
      request_stop(folder, target);
    result = read_result(folder);
  }
  if (arguments.json) {
    print_json(status_json(result));
  } else if (target) {
    const TrialResult& trial = trial_of(result, *target);
    print(fmt::format("trial {} {} {} at iteration {}\n", trial.id, was_over ? "had already" : "is",
                      to_string(trial.state), trial.iterations));
  } else {
    const bool ran_out = result.state == StudyState::finished;
    print(printable(ran_out ? "The study has finished." : how_it_ended(result.state, folder)) +
          "\n");
  }
  return ExitCode::done;
}

}  // namespace corral::detail
