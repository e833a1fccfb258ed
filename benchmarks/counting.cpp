#include "counting.h"

#include <dlfcn.h>

#include <array>
#include <fstream>

#include <corral/torch.h>

#include "../examples/resnet/network.h"
#include "trainers/attempt.h"

namespace {

using corral::detail::Attempt;

/// The stand-in's counters in their own order, and then the barriers.
using Counts = std::array<std::int64_t, 7>;

Counts counts_of(corral::Trial& trial) {
  const auto count =
      reinterpret_cast<std::uint64_t (*)(int)>(::dlsym(RTLD_DEFAULT, "stand_in_count"));
  if (count == nullptr) throw corral::Error("this trial needs the stand-in node");
  Counts counts{};
  for (int i = 0; i + 1 < std::ssize(counts); ++i)
    counts.at(i) = static_cast<std::int64_t>(count(i));
  counts.back() = Attempt::of(trial).collective().barriers();
  return counts;
}

void count(corral::Trial& trial, const std::string& name, const std::function<void()>& work) {
  const Counts before = counts_of(trial);
  work();
  const Counts after = counts_of(trial);
  std::ofstream file(trial.folder() / c10::str(name, ".", trial.rank()));
  for (std::size_t i = 0; i < after.size(); ++i) file << after.at(i) - before.at(i) << ' ';
}

}  // namespace

void resnet_counts(corral::Trial& trial) {
  corral::TorchTrial rank(trial);
  resnet::ResNet18 model(/*channels=*/3, /*classes=*/10);
  model.to(rank.device());
  corral::FusedSgd optimizer(model.parameters(), torch::optim::SGDOptions(0.01).momentum(0.9));
  count(trial, trial.iteration() == 0 ? "fresh" : "restored", [&] {
    rank.track(model);
    rank.track(optimizer);
  });
  if (trial.iteration() > 0) return;

  const torch::Tensor images = torch::randn({2, 3, 8, 8}, rank.device());
  const torch::Tensor labels =
      torch::randint(10, {2}, torch::dtype(torch::kLong).device(rank.device()));
  const auto step = [&] {
    optimizer.zero_grad();
    torch::nn::functional::cross_entropy(model.forward(images), labels).backward();
    optimizer.step();
  };
  for (int i = 0; i < 3; ++i) count(trial, "step", step);
  {
    const auto alone = rank.no_sync();
    count(trial, "alone", step);
  }
  count(trial, "save", [&] {
    trial.report({{"score", 0}});
    Attempt::of(trial).settle();
  });
  trial.mean(0);
  throw corral::Error("the next attempt counts the restore");
}
