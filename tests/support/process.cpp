#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <gtest/gtest.h>

#include "runtime/error.h"
#include "runtime/json.h"
#include "runtime/process/child.h"
#include "runtime/text.h"

namespace corral::test {
namespace {

using namespace detail;

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

}  // namespace

bool eventually(const std::function<bool()>& condition) {
  const TimePoint deadline = deadline_after(std::chrono::minutes(1));
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

Config Outcome::json() const { return Config(std::get<Value::Map>(from_json(out).variant())); }

Process::Process(const std::vector<std::string>& command, const Environment& extra) {
  Environment environment = current_environment();
  for (const char* name :
       {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "OMP_NUM_THREADS", "MKL_NUM_THREADS"})
    environment.erase(name);
  for (const auto& [name, value] : extra) environment[name] = value;
  environment["TEST_FAMILY"] = folder_.path();
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment)
    variables.push_back(std::string(name).append("=").append(value));
  std::vector<std::string> words = command;

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, (folder_.path() / "out").c_str(),
                                     O_WRONLY | O_CREAT | O_APPEND, 0600);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, (folder_.path() / "err").c_str(),
                                     O_WRONLY | O_CREAT | O_APPEND, 0600);
  const int error = ::posix_spawnp(&pid_, words[0].c_str(), &actions, nullptr,
                                   pointers_to(words).data(), pointers_to(variables).data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw Error("cannot run " + words[0]);
}

Process::~Process() {
  if (reaped_) return;
  ::kill(pid_, SIGKILL);
  reap(pid_);
}

std::string Process::err() const { return try_read_file(folder_.path() / "err").value_or(""); }

Outcome Process::wait() {
  const ExitStatus status = reap(pid_);
  reaped_ = true;
  return {status.signal == 0 ? status.code : 128 + status.signal,
          try_read_file(folder_.path() / "out").value_or(""), err()};
}

std::vector<pid_t> Process::family(const std::string& name) const {
  std::vector<pid_t> members;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = parse_number<pid_t>(entry.path().filename().native());
    if (pid && try_read_file(entry.path() / "comm").value_or("").starts_with(name) &&
        try_read_file(entry.path() / "environ")
                .value_or("")
                .find("TEST_FAMILY=" + folder_.path().string()) != std::string::npos) {
      members.push_back(*pid);
    }
  }
  return members;
}

std::filesystem::path built(const std::string& name) {
  return std::filesystem::path(this_program()[0]).parent_path() / name;
}

std::vector<std::string> corral_command(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), built("corral"));
  return arguments;
}

Outcome run_corral(const std::vector<std::string>& arguments, const Environment& extra) {
  Process process(corral_command(arguments), extra);
  Outcome outcome = process.wait();
  EXPECT_EQ(process.family(), std::vector<pid_t>()) << "processes outlived corral";
  return outcome;
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const auto pid = parse_number<pid_t>(entry.path().filename().native());
    if (pid && try_read_file(entry.path() / "status")
                       .value_or("")
                       .find("\nPPid:\t" + std::to_string(parent) + "\n") != std::string::npos)
      children.push_back(*pid);
  }
  return children;
}

void leave_a_daemon() {
  if (::fork() != 0) return;
  ::setsid();
  std::signal(SIGTERM, SIG_IGN);
  while (true) ::pause();
}

bool is_alive(pid_t pid) {
  const std::string stat = try_read_file("/proc/" + std::to_string(pid) + "/stat").value_or(") Z");
  return stat.find(") Z") == std::string::npos;
}

}  // namespace corral::test
