// The trainables that with_corral.py times. with_ray.py and with_pytorch.py do the same work.

#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include <corral/torch.h>

#include "../examples/fashion_data.h"
#include "counting.h"
#include "runtime/environment.h"

namespace {

namespace nn = torch::nn;
using corral::TorchTrial;
using corral::Trial;

/// As `note` in notes.py.
void note(const Trial& trial, const std::string& event) {
  const corral::Duration now = std::chrono::steady_clock::now().time_since_epoch();
  if (trial.rank() != 0) return;
  std::ofstream(corral::detail::get_env("NOTES").value_or(""), std::ios::app)
      << c10::str(event, " ", trial.id(), " ", std::to_string(now.count()), "\n");
}

void reports(Trial& trial) {
  note(trial, "begin");
  for (int i = 0; i < trial.config().get<int>("reports"); ++i) trial.report({{"score", i}});
  note(trial, "end");
}

/// One tiny step in each iteration. With `kills`, the last rank dies after each of that many.
void tiny_steps(Trial& trial) {
  TorchTrial torch(trial);
  nn::Linear model(4, 1);
  corral::FusedSgd optimizer(model->parameters(), 0.1);
  torch.track(model);
  for (const auto first = trial.iteration();;) {
    if (trial.iteration() > first && trial.iteration() <= trial.config().get("kills", 0)) {
      note(trial, "kill");
      trial.mean(0);
      if (trial.rank() == trial.world_size() - 1) std::raise(SIGKILL);
    }
    model(torch::ones({2, 4}, torch.device())).sum().backward();
    optimizer.step();
    const auto weight = model->weight.sum().item<double>();
    note(trial, "end");
    trial.report({{"score", weight}});
  }
}

/// Steps that sleep, as a processor does while its GPU works, with `megabytes` of weights.
class Sleeper : public corral::TorchTrainable {
 public:
  explicit Sleeper(Trial& trial) : TorchTrainable(trial) {
    weights_ = model_.register_parameter(
        "weights", torch::zeros({trial.config().get<std::int64_t>("megabytes") * 250'000}));
    track(model_);
  }

  void configure(const corral::Config& config) override { x_ = config.get<double>("x"); }

  corral::Metrics step() override {
    note(trial(), "begin");
    std::this_thread::sleep_for(corral::Duration(trial().config().get<double>("seconds")));
    note(trial(), "end");
    // By its number, a trial is cloned over at every step.
    return {{"score", x_}, {"number", trial().id()}};
  }

 private:
  nn::Module model_;
  torch::Tensor weights_;
  double x_ = 0;
};

void mlp_steps(Trial& trial) {
  TorchTrial torch(trial);
  nn::Sequential model(nn::Linear(784, 512), nn::ReLU(), nn::Linear(512, 512), nn::ReLU(),
                       nn::Linear(512, 10));
  corral::FusedSgd optimizer(model->parameters(), 0.01);
  if (trial.config().get<bool>("synchronised")) torch.track(model);
  const torch::Tensor inputs = torch::randn({64, 784});
  const torch::Tensor targets = torch::randint(10, {64});
  while (true) {
    note(trial, "begin");
    for (int i = trial.config().get<int>("steps"); i > 0; --i) {
      optimizer.zero_grad();
      nn::functional::cross_entropy(model->forward(inputs), targets).backward();
      optimizer.step();
    }
    note(trial, "end");
    trial.report({{"score", 0}});
  }
}

void loads(Trial& trial) {
  TorchTrial torch(trial);
  corral::Loader loader = torch.loader(
      shared_fashion(trial, "train"),
      {.batch_size = 128,
       .images = corral::Images{.pad = 4, .flip = true, .mean = {0.286}, .std = {0.353}}});
  while (true) {
    std::int64_t samples = 0;
    note(trial, "begin");
    for (const corral::Samples& batch : loader.epoch()) samples += batch.size();
    note(trial, "end");
    trial.report({{"score", samples}});
  }
}

}  // namespace

int main(int argc, char** argv) {
  corral::Registry registry;
  registry.trainable("reports", reports)
      .trainable("tiny_steps", tiny_steps)
      .trainable<Sleeper>("sleeps")
      .trainable("mlp_steps", mlp_steps)
      .trainable("loads", loads)
      .trainable("resnet_counts", resnet_counts);
  return corral::main(argc, argv, registry);
}
