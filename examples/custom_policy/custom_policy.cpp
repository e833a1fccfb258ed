// A searcher and a policy of your own. They run in the driver, so this program runs the study:
//
//     build/bin/custom_policy run examples/custom_policy/study.yaml --simulate 1

#include <cmath>

#include <corral/corral.h>

namespace {

/// Doubles the learning rate from trial to trial, until one is stopped.
class Doubling : public corral::Searcher {
 public:
  explicit Doubling(const corral::AlgorithmContext& context)
      : first_(context.options.get<double>("first")) {}

  std::optional<corral::Config> ask(int trial) override {
    if (too_far_) return std::nullopt;
    return corral::Config{{"lr", std::ldexp(first_, trial)}};
  }

  void tell(const corral::Observation& seen) override {
    too_far_ = too_far_ || seen.state == corral::TrialState::stopped;
  }

 private:
  double first_;
  bool too_far_ = false;
};

/// Stops a trial whose loss is worse than at its first report.
class StopDiverging : public corral::Policy {
 public:
  void observe(const corral::Report& report) override {
    if (report.iteration == 1) first_cost_[report.trial] = report.cost;
  }

  corral::Ruling judge(const corral::Report& report, const corral::Trials& /*trials*/) override {
    using Next = corral::Ruling::Next;
    return {report.cost > first_cost_.at(report.trial) ? Next::stop : Next::go_on};
  }

 private:
  std::map<int, double> first_cost_;
};

void descend(corral::Trial& trial) {
  double x = 1;
  trial.track("x", x);
  while (true) {
    x -= trial.config().get<double>("lr") * 2 * x;
    trial.report({{"loss", x * x}});
  }
}

}  // namespace

int main(int argc, char** argv) {
  corral::Registry registry;
  registry.trainable("descend", descend)
      .searcher<Doubling>("doubling")
      .policy<StopDiverging>("stop_diverging");
  return corral::main(argc, argv, registry);
}
