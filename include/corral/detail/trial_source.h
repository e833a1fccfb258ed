#pragma once

#include <optional>

#include "corral/config.h"

namespace corral::detail {

/// What a `Trials` reads from: a running study's records, or a test's snapshots.
class TrialSource {
 public:
  struct View {
    const Config* config;
    const Metrics* metrics;
    double step;
    bool finished;
    bool held;
    int last_exploit;
    bool completed;
  };

  virtual ~TrialSource() = default;

  virtual int size() const = 0;
  virtual View view(int trial) const = 0;
  virtual std::optional<double> saved_cost(int trial) const = 0;
};

}  // namespace corral::detail
