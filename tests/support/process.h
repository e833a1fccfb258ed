#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "corral/config.h"
#include "runtime/environment.h"
#include "runtime/files.h"

namespace corral::test {

using detail::Environment;

/// Waits up to a minute for `condition`.
bool eventually(const std::function<bool()>& condition);

struct Outcome {
  int status = 0;  ///< 128 plus the signal, if one killed it.
  std::string out;
  std::string err;

  /// Its stdout as JSON, whose values a dotted key reaches.
  Config json() const;
};

/// A running program. All of its descendants can be found, even those that detach.
class Process {
 public:
  /// The environment is this process's, without CUDA's and OpenMP's variables, plus `extra`.
  explicit Process(const std::vector<std::string>& command, const Environment& extra = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  std::string err() const;
  Outcome wait();

  /// The live processes descended from it, itself included, whose name starts with `name`.
  std::vector<pid_t> family(const std::string& name = "") const;

 private:
  detail::PrivateFolder folder_;
  pid_t pid_ = 0;
  bool reaped_ = false;
};

/// The path of a program or library of this build, beside the test program.
std::filesystem::path built(const std::string& name);

std::vector<std::string> corral_command(std::vector<std::string> arguments);

/// Runs the `corral` program, and fails the test if it leaves any process behind.
Outcome run_corral(const std::vector<std::string>& arguments, const Environment& extra = {});

bool is_alive(pid_t pid);
std::vector<pid_t> children_of(pid_t parent);

/// Leaves a process in a session of its own, which ignores SIGTERM.
void leave_a_daemon();

}  // namespace corral::test
