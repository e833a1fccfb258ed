#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <corral/corral.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/process.h"

namespace corral::test {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using namespace std::chrono_literals;

using GpuLists = std::vector<std::vector<int>>;

/// The message of the E that `action` throws. Any other exception passes.
template <class E = Error>
std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const E& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

std::filesystem::path source_file(const std::string& relative);

/// The Python whose PyTorch this build uses. Empty if there is none.
std::filesystem::path python_with_torch();

/// The names of a folder's entries, sorted.
std::vector<std::string> names_in(const std::filesystem::path& folder);

/// One field of each trial.
template <class T>
std::vector<T> each(const StudyResult& result, T TrialResult::* field) {
  std::vector<T> values;
  for (const TrialResult& trial : result.trials) values.push_back(trial.*field);
  return values;
}

/// A test with a folder of its own.
class ScratchTest : public ::testing::Test {
 protected:
  std::filesystem::path path(const std::string& name) const { return folder_.path() / name; }

  /// Replaces the file in one step, so that a reader never sees half of it.
  std::string write(const std::string& name, const std::string& text) const;

  /// A study file for a trainable of the test program. It minimises "score".
  std::string study_file(const std::string& trainable, const std::string& rest = "") const;

  /// Runs the study quietly in a new folder, by default on a simulated 8-GPU node.
  StudyResult run_study(const Study& study, const ClusterOptions& node = {.simulate = 8});

 private:
  detail::PrivateFolder folder_;
  int runs_ = 0;
};

/// A test whose programs run on the stand-in node. It skips if that is not built, and fails if the
/// node saw a fault.
class StandInTest : public ScratchTest {
 protected:
  void SetUp() override;
  void TearDown() override;

  /// Describes the machine (see stand_ins/model/machine.h), also while corral runs.
  void install(const std::string& machine) const { write("machine", machine); }

  Environment environment(Environment extra = {}) const;

  /// The arguments that run a trainable of the test program, into the folder `out`.
  std::vector<std::string> run_of(const std::string& trainable, const std::string& rest,
                                  const std::string& out = "out") const;

  /// Waits for the trial's first report.
  bool has_reported(const std::string& out, std::size_t trial) const;
};

/// Stand-in lines for `count` equal GPUs on NVSwitch, on buses 0x10, 0x11 and so on.
std::string switched_gpus(int count);
std::string stand_in_uuid(int bus);

/// `nvidia-smi topo -m` for 8 GPUs on two sockets, with NVLink bridges on 0-1, 2-3, 4-5 and 6-7.
std::string bridged_pairs_matrix();

/// hwloc XML for two sockets of 4 CPUs. Each has two PCIe switches of two GPUs, on buses 0x10 to
/// 0x17.
std::string two_socket_xml();

/// One field of each object in a JSON list.
template <class T>
std::vector<T> column(const Config& json, const std::string& list, const std::string& field) {
  std::vector<T> values;
  for (const Value& item : json.get<std::vector<Value>>(list))
    values.push_back(Config(std::get<Value::Map>(item.variant())).get<T>(field));
  return values;
}

/// The main() of a test program.
int run_tests(int argc, char** argv, const Registry& registry);

}  // namespace corral::test
