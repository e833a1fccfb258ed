#pragma once

#include <string>
#include <vector>

#include "study/kinds/trial_kind.h"

namespace corral::detail {

/// A trainable that a C++ program registers.
class NativeKind final : public TrialKind {
 public:
  bool is_warm_by_default() const override { return true; }
  void validate(const Study& study) const override;
  void check_code(const Study& study, const Cluster& cluster, bool simulated) const override;
  Hosts spawn(const Study& study, const Cluster& cluster, GroupOptions options) const override;
};

/// The study's `program`, or else the running one.
Program registering_program(const Study& study);

// A Python worker registers a trainable too, so PythonKind builds on these.

/// Starts the program for a moment. Throws RemoteError or ActorDied if it cannot answer.
std::vector<std::string> trainables_of(const Program& program, const Cluster& cluster);

/// Hosts that run the named trainable in `directory`, or where they are if that is empty.
Hosts spawn_trainable(const Cluster& cluster, const GroupOptions& options, std::string trainable,
                      std::filesystem::path directory);

}  // namespace corral::detail
