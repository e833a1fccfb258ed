#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "corral/algorithms.h"
#include "corral/cluster.h"

namespace corral::detail {

enum class ExitCode : std::uint8_t {
  done = 0,
  failed = 1,
  bad_input = 2,
  cannot_fit = 3,
  not_found = 127,
  interrupted = 130
};

/// The command line, as typed. Numbers stay text so that they are read as in a study file.
struct Arguments {
  std::filesystem::path path;  ///< The study's file or folder.
  bool json = false;
  std::optional<int> simulate;
  std::filesystem::path topology;
  std::optional<std::string> devices;
  std::optional<std::string> busy_above;
  std::optional<std::string> store_size;
  std::filesystem::path out;
  std::vector<std::string> overrides;  ///< "key=value", from --set and from flags such as --gpus.
  bool dry_run = false;
  std::optional<int> nodes;
  std::optional<std::int64_t> iterations;
  std::optional<double> tolerance;
  std::filesystem::path study;
  bool retry_failed = false;
  int extend = 0;
  std::optional<int> top;
  std::string metric;
  bool watch = false;
  std::optional<int> trial;
  int rank = 0;
  bool follow = false;
  std::optional<std::string> format;
  bool last = false;
  bool keep_gpus = false;
  std::optional<std::string> min_stay;
  std::vector<std::string> command;  ///< The words after "--".
  std::optional<std::string> name;
  bool per_gpu = false;
  std::vector<std::string> added;
  Algorithms registered;  ///< The program's, not the command line's.
};

ClusterOptions cluster_options(const Arguments& arguments);

void print(const std::string& text);
void print_json(const Value& value);

// Each prints its result on stdout, and throws for what `run_command_line` turns into a message.
ExitCode topology_command(const Arguments& arguments);
ExitCode plan_command(const Arguments& arguments);
ExitCode check_command(const Arguments& arguments);
ExitCode run_command(const Arguments& arguments);
ExitCode resume_command(const Arguments& arguments);
ExitCode replay_command(const Arguments& arguments);
ExitCode status_command(const Arguments& arguments);
ExitCode best_command(const Arguments& arguments);
ExitCode importance_command(const Arguments& arguments);
ExitCode doctor_command(const Arguments& arguments);
ExitCode watch_command(const Arguments& arguments);
ExitCode logs_command(const Arguments& arguments);
ExitCode stop_command(const Arguments& arguments);
ExitCode steer_command(const Arguments& arguments);
ExitCode exec_command(const Arguments& arguments);
ExitCode top_command(const Arguments& arguments);
ExitCode init_command(const Arguments& arguments);
ExitCode report_command(const Arguments& arguments);
ExitCode export_command(const Arguments& arguments);

/// If `may_become_python`, a study with Python code for the driver has this process replaced by an
/// interpreter, which runs the same command line.
int run_command_line(int argc, const char* const* argv, const Algorithms& registered,
                     bool may_become_python = false);

}  // namespace corral::detail
