#include "app/export/trackers.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/text.h"
#include "study/kinds/python_kind.h"

namespace corral::detail {
namespace {

constexpr Seconds kTimeToCatchUp{20};

Command following(Command words) {
  words.emplace_back("--follow");
  return words;
}

SpawnSetup reading_from(const Fd& input) {
  SpawnSetup setup;
  setup.environment = current_environment();
  setup.descriptors = {{input.get(), STDIN_FILENO}};
  return setup;
}

}  // namespace

Trackers::Sender::Sender(const Command& words, const Fd& input)
    : command(words), process(following(words), reading_from(input)) {}

Trackers::Trackers(const std::vector<std::string>& names, const std::filesystem::path& folder) {
  if (names.empty()) return;
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe for the trackers");
  const Fd input(ends[0]);
  running_ = Fd(ends[1]);
  const std::string python = python_interpreter();
  for (const std::string& name : names)
    senders_.emplace_back(Command{python, "-m", "corral.log_to", name, folder.string()}, input);
}

void Trackers::finish(const std::function<void(const std::string&)>& warn) {
  running_ = Fd();
  const TimePoint deadline = deadline_after(kTimeToCatchUp);
  for (Sender& sender : senders_) {
    if (sender.process.pidfd().wait_readable(deadline) && sender.process.wait().ok()) continue;
    std::vector<std::string> words;
    for (const std::string& word : sender.command) words.push_back(shell_word(word));
    warn("a tracker has not got all of the study; to send the rest: " + join(words, " "));
  }
  senders_.clear();
}

}  // namespace corral::detail
