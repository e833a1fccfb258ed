// The commands that write a file, or print one.

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include <fmt/core.h>

#include "app/assets/assets.h"
#include "app/cli/commands.h"
#include "app/export/exports.h"
#include "app/import/wandb_sweep.h"
#include "app/report/report.h"
#include "corral/codec.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "runtime/text.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const fs::path& file, std::string_view remedy) {
  throw InvalidInput(fmt::format("cannot write {}: {}; {}", file.string(),
                                 std::generic_category().message(errno), remedy));
}

void announce(const fs::path& file, bool json, const std::string& text) {
  print(json ? to_json(Value::Map{{"file", file.string()}}) + "\n" : printable(text));
}

}  // namespace

ExitCode init_command(const Arguments& arguments) {
  const fs::path file = arguments.path.empty() ? "study.yaml" : arguments.path;
  const std::string text =
      arguments.study.empty() ? std::string(kStarterStudy) : study_file_for(arguments.study, file);
  const Fd created(::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!created || !write_all(created.get(), bytes_of(text)))
    cannot_write(file, "name a new file, as in: corral init other.yaml");
  announce(file, arguments.json,
           fmt::format("Wrote {0}. Edit it, then check it with: corral plan {1}\n"
                       "Before a long run of trials with checkpoints, check their restores with: "
                       "corral check {1}\n",
                       file.string(), shell_word(file)));
  return ExitCode::done;
}

ExitCode report_command(const Arguments& arguments) {
  History history(arguments.path);
  const std::string page = format_report(history);
  const fs::path file = arguments.out.empty() ? arguments.path / "report.html" : arguments.out;
  const Fd opened(::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!opened || !write_all(opened.get(), bytes_of(page)))
    cannot_write(file, "name another with --out");
  announce(file, arguments.json, file.string() + "\n");
  return ExitCode::done;
}

ExitCode export_command(const Arguments& arguments) {
  const std::string format = arguments.format.value_or(arguments.json ? "jsonl" : "csv");
  if (arguments.json && format == "csv")
    throw InvalidInput("--json and --format csv contradict each other; leave one out");
  std::signal(SIGPIPE, SIG_DFL);  // As any filter does, it ends quietly when `head` has had enough.
  History history(arguments.path);
  const bool is_terminal = ::isatty(STDOUT_FILENO) == 1;
  const Emit emit = [&](const std::string& line) {
    print((is_terminal ? printable(line) : line) + "\n");
    if (std::ferror(stdout) != 0) throw_errno("cannot write the export");
  };
  if (format == "optuna") {
    if (arguments.last) throw InvalidInput("--last is for csv and jsonl; leave it out");
    export_optuna(history, emit);
  } else if (format == "jsonl") {
    export_jsonl(history, arguments.last, emit);
  } else if (format == "csv") {
    export_csv(history, arguments.last, emit);
  } else {
    throw InvalidInput("--format: '" + format + "' is unknown; " +
                       suggest(format, {"csv", "jsonl", "optuna"}));
  }
  if (std::fflush(stdout) != 0) throw_errno("cannot write the export");
  return ExitCode::done;
}

}  // namespace corral::detail
