// ResNet-18 on CIFAR-10 (Krizhevsky 2009) or Fashion-MNIST, whichever the folder `data` holds. An
// iteration is an epoch. study.yaml tunes it with Population Based Training.

#include <corral/torch.h>

#include "../fashion_data.h"
#include "network.h"

namespace {

namespace fs = std::filesystem;
namespace nn = torch::nn;

struct Data {
  corral::Samples training;
  corral::Samples held_out;
  corral::Images images;
};

Data read_cifar(corral::Trial& trial, const fs::path& folder) {
  if (!fs::exists(folder / "test_batch.bin")) {
    throw corral::InvalidInput(
        fs::absolute(folder).string() +
        " holds neither CIFAR-10 nor Fashion-MNIST; run scripts/fetch-cifar10");
  }
  return trial.shared(folder, [&] {
    std::vector<fs::path> batches;
    for (int i = 1; i <= 5; ++i) batches.push_back(folder / c10::str("data_batch_", i, ".bin"));
    return Data{
        corral::read_cifar10(batches),
        corral::read_cifar10({folder / "test_batch.bin"}),
        {.pad = 4, .flip = true, .mean = {0.4914, 0.4822, 0.4465}, .std = {0.247, 0.2435, 0.2616}}};
  });
}

Data read_data(corral::Trial& trial) {
  const fs::path folder = trial.config().get<std::string>("data");
  Data data = fs::exists(folder / "train-images-idx3-ubyte.gz")
                  ? Data{shared_fashion(trial, "train"),
                         shared_fashion(trial, "t10k"),
                         {.pad = 4, .flip = true, .mean = {0.286}, .std = {0.353}}}
                  : read_cifar(trial, folder);
  const auto most = trial.config().get<std::int64_t>("images", data.training.size());
  for (corral::Samples* part : {&data.training, &data.held_out})
    *part = {part->inputs.slice(0, 0, most), part->targets.slice(0, 0, most)};
  return data;
}

class Classifier : public corral::TorchTrainable {
 public:
  explicit Classifier(corral::Trial& trial) : Classifier(trial, read_data(trial)) {}

  void configure(const corral::Config& config) override {
    auto& options = static_cast<torch::optim::SGDOptions&>(optimizer_.param_groups()[0].options());
    options.lr(config.get<double>("lr")).momentum(config.get<double>("momentum"));
  }

  corral::Metrics step() override {
    model_.train();
    int steps = 0;
    for (const corral::Samples& batch : training_.epoch()) {
      optimizer_.zero_grad();
      nn::functional::cross_entropy(predict(batch), batch.targets).backward();
      optimizer_.step();
      // Asking makes the ranks wait for each other, so it is not done at every step.
      if (++steps % 16 == 0 && trial().stop_requested()) break;
    }
    return evaluate();
  }

 private:
  Classifier(corral::Trial& trial, const Data& data)
      : TorchTrainable(trial),
        model_(static_cast<int>(data.training.inputs.size(1)), /*classes=*/10),
        training_(loader(data.training, {.batch_size = trial.config().get<int>("batch_size"),
                                         .images = data.images})),
        held_out_(shard(data.held_out, {.batch_size = 500, .images = data.images})) {
    at::globalContext().setBenchmarkCuDNN(true);
    track(model_, "model", {.channels_last = true});
    track(optimizer_);
  }

  torch::Tensor predict(const corral::Samples& batch) {
    const auto mixed_precision = autocast(bf16_);
    return model_.forward(batch.inputs).to(torch::kFloat);
  }

  corral::Metrics evaluate() {
    const torch::NoGradGuard no_grad;
    model_.eval();
    torch::Tensor loss = torch::zeros({}, device());
    torch::Tensor correct = torch::zeros({}, device());
    double count = 0;
    for (const corral::Samples& batch : held_out_.epoch()) {
      const torch::Tensor scores = predict(batch);
      loss += nn::functional::cross_entropy(scores, batch.targets) * batch.size();
      correct += scores.argmax(1).eq(batch.targets).sum();
      count += static_cast<double>(batch.size());
    }
    return {{"loss", trial().mean(loss.item<double>(), count)},
            {"accuracy", trial().mean(correct.item<double>(), count)}};
  }

  resnet::ResNet18 model_;
  corral::FusedSgd optimizer_{model_.parameters(), torch::optim::SGDOptions(0).weight_decay(5e-4)};
  corral::Loader training_;
  corral::Loader held_out_;
  bool bf16_ = trial().config().get("bf16", device().is_cuda());
};

}  // namespace

int main(int argc, char** argv) {
  corral::Registry registry;
  registry.trainable<Classifier>("resnet18");
  return corral::main(argc, argv, registry);
}
