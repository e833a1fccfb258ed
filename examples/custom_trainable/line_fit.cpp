// A trainable that needs no LibTorch: fits y = 3x by gradient descent, with the data split over the
// trial's ranks.
//
//     build/bin/corral run examples/custom_trainable/study.yaml --simulate 8

#include <corral/corral.h>

namespace {

class LineFit : public corral::Trainable {
 public:
  explicit LineFit(corral::Trial& trial) : trial_(trial) {
    trial.track("slope", slope_);  // Checkpoints, clones and retries now carry it.
  }

  void configure(const corral::Config& config) override { lr_ = config.get<double>("lr"); }

  corral::Metrics step() override {
    double loss = 0;
    double gradient = 0;
    double count = 0;
    for (int i = trial_.rank(); i < 100; i += trial_.world_size()) {
      const double x = i / 100.0;
      const double error = (slope_ - 3) * x;
      loss += error * error;
      gradient += 2 * error * x;
      ++count;
    }
    slope_ -= lr_ * trial_.mean(gradient, count);
    return {{"loss", trial_.mean(loss, count)}, {"slope", slope_}};
  }

 private:
  corral::Trial& trial_;
  double slope_ = 0;
  double lr_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  corral::Registry registry;
  registry.trainable<LineFit>("line_fit");
  return corral::main(argc, argv, registry);
}
