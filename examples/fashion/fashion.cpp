// A small convolutional network on Fashion-MNIST (Xiao, Rasul and Vollgraf 2017), data-parallel
// across its trial's GPUs. study.yaml tunes it with Population Based Training.

#include <corral/torch.h>

namespace {

namespace nn = torch::nn;

nn::Sequential make_network() {
  return nn::Sequential(
      nn::Conv2d(nn::Conv2dOptions(1, 16, 3).stride(2).padding(1)), nn::BatchNorm2d(16), nn::ReLU(),
      nn::Conv2d(nn::Conv2dOptions(16, 32, 3).stride(2).padding(1)), nn::BatchNorm2d(32),
      nn::ReLU(), nn::Flatten(), nn::Linear(32 * 7 * 7, 32), nn::ReLU(), nn::Linear(32, 10));
}

/// `part` is "train", or "t10k" for the images that are held out.
corral::Samples read_fashion(const corral::Config& config, const std::string& part) {
  const std::string prefix = config.get<std::string>("data") + "/" + part;
  return {corral::read_idx(prefix + "-images-idx3-ubyte.gz").unsqueeze(1),
          corral::read_idx(prefix + "-labels-idx1-ubyte.gz").to(torch::kLong)};
}

class Classifier : public corral::TorchTrainable {
 public:
  explicit Classifier(corral::Trial& trial)
      : TorchTrainable(trial),
        training_(
            loader(read_fashion(trial.config(), "train"), trial.config().get<int>("batch_size"))),
        held_out_(shard(read_fashion(trial.config(), "t10k"), 250)) {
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
      const torch::Tensor loss = nn::functional::cross_entropy(predict(batch), batch.targets);
      optimizer_.zero_grad();
      loss.backward();  // Also averages the gradients over the ranks.
      optimizer_.step();
      total_loss += loss.detach();
    }
    return {{"loss", trial().mean(total_loss.item<double>(), steps_)}, {"accuracy", accuracy()}};
  }

 private:
  torch::Tensor predict(const corral::Samples& batch) {
    return model_->forward(batch.inputs / 255.0);
  }

  double accuracy() {
    const torch::NoGradGuard no_grad;
    model_->eval();
    double correct = 0;
    double count = 0;
    for (const corral::Samples& batch : held_out_) {
      correct += predict(batch).argmax(1).eq(batch.targets).sum().item<double>();
      count += static_cast<double>(batch.size());
    }
    return trial().mean(correct, count);
  }

  nn::Sequential model_ = make_network();
  torch::optim::SGD optimizer_{model_->parameters(), /*lr=*/0};
  corral::Loader training_;
  std::vector<corral::Samples> held_out_;
  int steps_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  corral::Registry registry;
  registry.trainable<Classifier>("classifier");
  return corral::main(argc, argv, registry);
}
