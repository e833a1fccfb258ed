// Hogwild (Niu et al. 2011) on Fashion-MNIST: each rank trains on its own batches, and all write
// their updates to one model, without locks and without waiting for each other.

#include <corral/torch.h>

#include "../fashion_data.h"

namespace {

namespace nn = torch::nn;

void train(corral::Trial& trial) {
  corral::TorchTrial rank(trial);
  const corral::Config& config = trial.config();
  nn::Sequential model(nn::Flatten(), nn::Linear(28 * 28, 128), nn::ReLU(), nn::Linear(128, 10));
  corral::FusedSgd optimizer(
      model->parameters(),
      torch::optim::SGDOptions(config.get<double>("lr")).momentum(config.get<double>("momentum")));
  rank.track(model, "model", {.hogwild = true});
  rank.track(optimizer);

  const corral::LoaderOptions options{.batch_size = config.get<int>("batch_size"),
                                      .images = corral::Images{.mean = {0.286}, .std = {0.353}}};
  corral::Loader training = rank.loader(shared_fashion(trial, "train"), options);
  corral::Loader held_out = rank.shard(shared_fashion(trial, "t10k"), options);

  while (true) {
    torch::Tensor total_loss = torch::zeros({}, rank.device());
    for (const corral::Samples& batch : training.epoch()) {
      const torch::Tensor loss =
          nn::functional::cross_entropy(model->forward(batch.inputs), batch.targets);
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      total_loss += loss.detach();
    }
    // mean() waits for all ranks, so no rank updates the model while it is scored.
    const double loss =
        trial.mean(total_loss.item<double>(), static_cast<double>(training.steps_per_epoch()));

    const torch::NoGradGuard no_grad;
    torch::Tensor correct = torch::zeros({}, rank.device());
    double count = 0;
    for (const corral::Samples& batch : held_out.epoch()) {
      correct += model->forward(batch.inputs).argmax(1).eq(batch.targets).sum();
      count += static_cast<double>(batch.size());
    }
    trial.report({{"loss", loss}, {"accuracy", trial.mean(correct.item<double>(), count)}});
  }
}

}  // namespace

int main(int argc, char** argv) {
  corral::Registry registry;
  registry.trainable("hogwild", train);
  return corral::main(argc, argv, registry);
}
