#include "corral/policy.h"

#include <cmath>

#include "runtime/error.h"

namespace corral {
namespace {

class Snapshots final : public detail::TrialSource {
 public:
  explicit Snapshots(std::vector<TrialSnapshot> trials) : trials_(std::move(trials)) {}

  int size() const override { return static_cast<int>(trials_.size()); }
  std::optional<double> saved_cost(int trial) const override { return trials_[trial].saved_cost; }

  View view(int trial) const override {
    const TrialSnapshot& of = trials_[trial];
    return {&of.config, &of.metrics, of.step, of.finished, of.held, of.last_exploit, of.completed};
  }

 private:
  std::vector<TrialSnapshot> trials_;
};

}  // namespace

bool Report::crosses(double interval) const {
  return std::floor(step / interval) > std::floor(previous_step / interval);
}

Trials::Trials(std::vector<TrialSnapshot> trials, bool at_rest)
    : Trials(std::make_shared<Snapshots>(std::move(trials)), at_rest) {}

int Trials::checked(int trial) const {
  if (trial < 0 || trial >= size())
    throw Error("the policy names trial " + std::to_string(trial) + ", which does not exist");
  return trial;
}

}  // namespace corral
