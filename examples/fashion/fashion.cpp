// A small convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), data-parallel
// across its trial's GPUs. study.yaml tunes it with Population Based Training, and tpe_asha.yaml
// with TPE and ASHA.

#include <corral/torch.h>

#include "../fashion_data.h"

namespace {

namespace nn = torch::nn;

nn::Sequential make_network() {
  return nn::Sequential(
      nn::Conv2d(nn::Conv2dOptions(1, 16, 3).stride(2).padding(1)), nn::BatchNorm2d(16), nn::ReLU(),
      nn::Conv2d(nn::Conv2dOptions(16, 32, 3).stride(2).padding(1)), nn::BatchNorm2d(32),
      nn::ReLU(), nn::Flatten(), nn::Linear(32 * 7 * 7, 32), nn::ReLU(), nn::Linear(32, 10));
}

class Classifier : public corral::TorchTrainable {
 public:
  explicit Classifier(corral::Trial& trial)
      : TorchTrainable(trial),
        training_(loader(
            shared_fashion(trial, "train"),
            {.batch_size = trial.config().get<int>("batch_size"), .images = corral::Images()})),
        held_out_(
            shard(shared_fashion(trial, "t10k"), {.batch_size = 250, .images = corral::Images()})) {
    track(model_);
    track(optimizer_);
  }

  void configure(const corral::Config& config) override {
    auto& options = static_cast<torch::optim::SGDOptions&>(optimizer_.param_groups()[0].options());
    options.lr(config.get<double>("lr")).momentum(config.get<double>("momentum"));
    steps_ = config.get<int>("steps");
  }

  corral::Metrics step() override {
    model_->train();
    torch::Tensor total_loss = torch::zeros({}, device());
    for (int i = 0; i < steps_; ++i) {
      const corral::Samples batch = training_.next();
      const torch::Tensor loss =
          nn::functional::cross_entropy(model_->forward(batch.inputs), batch.targets);
      optimizer_.zero_grad();
      loss.backward();  // Also averages the gradients over the ranks.
      optimizer_.step();
      total_loss += loss.detach();
    }
    return {{"loss", trial().mean(total_loss.item<double>(), steps_)}, {"accuracy", accuracy()}};
  }

 private:
  double accuracy() {
    const torch::NoGradGuard no_grad;
    model_->eval();
    torch::Tensor correct = torch::zeros({}, device());
    double count = 0;
    for (const corral::Samples& batch : held_out_.epoch()) {
      correct += model_->forward(batch.inputs).argmax(1).eq(batch.targets).sum();
      count += static_cast<double>(batch.size());
    }
    return trial().mean(correct.item<double>(), count);
  }

  nn::Sequential model_ = make_network();
  corral::FusedSgd optimizer_{model_->parameters(), /*lr=*/0};
  corral::Loader training_;
  corral::Loader held_out_;
  int steps_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  corral::Registry registry;
  registry.trainable<Classifier>("classifier");
  return corral::main(argc, argv, registry);
}
