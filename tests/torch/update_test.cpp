// How parameters change: fused optimizers, clipping and Hogwild.

#include <torch/nn/module.h>
#include <torch/nn/utils/clip_grad.h>

#include "corral/torch/optimizers.h"
#include "corral/torch/trial.h"
#include "scenarios.h"
#include "support/records.h"
#include "trainers/attempt.h"
#include "trainers/torch/gpu.h"

namespace corral::test {
namespace {

namespace optim = torch::optim;

/// Two groups, with two dtypes, a channels-last tensor and one that gets no gradient at first.
template <class Optimizer>
at::Tensor trained(const auto& options, c10::Device device, bool with_gaps, const auto& clip) {
  const auto wave = [&](at::IntArrayRef shape, double phase) {
    return at::arange(c10::multiply_integers(shape), device).add(phase).sin().view(shape);
  };
  const std::vector<at::Tensor> parameters{
      wave({37}, 0), wave({5, 3, 2, 2}, 1).contiguous(at::MemoryFormat::ChannelsLast),
      wave({4, 9}, 2).to(at::kDouble),
      with_gaps ? wave({6, 4}, 3).slice(1, 0, 4, 2) : wave({6, 2}, 3), wave({21}, 4)};
  for (const at::Tensor& parameter : parameters) parameter.set_requires_grad(true);
  Optimizer optimizer(std::vector(parameters.begin() + 1, parameters.end()), options);
  optimizer.add_param_group(std::vector{parameters[0]});
  optimizer.param_groups()[1].options().set_lr(0.003);
  for (int step = 0; step < 8; ++step) {
    optimizer.step([&] {
      optimizer.zero_grad();
      at::Tensor loss = at::zeros({}, device);
      for (const at::Tensor& parameter : std::span(parameters).first(step < 3 ? 4 : 5))
        loss = loss + (parameter * wave(parameter.sizes(), step)).exp().sum();
      loss.backward();
      clip(parameters, step % 2 == 0 ? 5 : 500);
      return loss;
    });
  }
  std::vector<at::Tensor> flat;
  for (const at::Tensor& parameter : parameters) flat.push_back(parameter.detach().flatten());
  return at::cat(flat);
}

template <class Fused, class Plain>
void check_equal(const auto& options, c10::Device device) {
  for (const bool with_gaps : {false, true}) {
    const at::Tensor fused = trained<Fused>(options, device, with_gaps, clip_grad_norm);
    const at::Tensor plain = trained<Plain>(
        options, device, with_gaps,
        [](const auto& all, double norm) { torch::nn::utils::clip_grad_norm_(all, norm); });
    TORCH_CHECK(fused.allclose(plain, 0, 2e-6), "they differ by ",
                (fused - plain).abs().max().item());
  }
}

void fuses(Trial& trial) {
  const c10::Device device = TorchTrial(trial).device();
  const auto sgd = [] { return optim::SGDOptions(0.02).weight_decay(0.1); };
  for (const auto& options : std::vector<optim::SGDOptions>{
           sgd(), sgd().momentum(0.9).dampening(0.2), sgd().momentum(0.8).nesterov(true)})
    check_equal<FusedSgd, optim::SGD>(options, device);
  for (const bool amsgrad : {false, true}) {
    check_equal<FusedAdamW, optim::AdamW>(
        optim::AdamWOptions(0.02).betas({0.8, 0.5}).weight_decay(0.1).amsgrad(amsgrad), device);
  }
}

struct Tally : torch::nn::Module {
  at::Tensor counts = register_parameter("counts", at::rand({8}).add(1).mul(100).floor());
};

/// Each rank raises an element of its own, once and then by its momentum. The others wait to see
/// it, with no exchange between them.
void shares_updates(Trial& trial) {
  TorchTrial torch(trial);
  Tally model;
  optim::SGD optimizer(model.parameters(), optim::SGDOptions(1).momentum(1));
  torch.track(model, "model", {.hogwild = true});
  torch.track(optimizer);
  const auto total = [&] { return model.counts.sum().item<double>(); };
  const double before = total();
  TORCH_CHECK(trial.mean(before) == before, "the ranks start from different weights");
  for (int rank = 0; rank < trial.world_size(); ++rank) {
    if (rank == trial.rank()) {
      (model.counts[rank] * (trial.iteration() == 0 ? -1 : 0)).backward();
      optimizer.step();
    }
    TORCH_CHECK(eventually([&] { return total() >= before + rank + 1; }), "rank ", rank,
                " is unseen");
  }
  trial.report({{"score", trial.id()},
                {"before", before},
                {"after", total()},
                {"each", model.counts[trial.world_size() - 1].item<double>()},
                {"on_gpu", model.counts.is_cuda() ? 1 : 0}});
  if (trial.config().get("fails", false)) throw std::runtime_error("once more");
}

void opens_cuda_ipc(Trial& trial) {
  if constexpr (detail::kWithCuda)
    detail::share_gpu_memory(detail::Attempt::of(trial).collective(), 0, 1024);
}

using Updates = TorchTest;

TEST_F(Updates, FusedOptimizersAndClippingMatchLibTorchs) { expect_passes("fuses", {.gpus = 1}); }

TEST_F(Updates, HogwildRanksSeeEachOthersUpdates) {
  Metrics metrics = expect_passes("shares_updates", {.gpus = 1, .ranks = 4});
  EXPECT_EQ(metrics["after"], metrics["before"] + 4);
}

TEST_F(Updates, AHogwildCheckpointHoldsTheOneModelAndEachRanksMomentum) {
  const StudyResult result = run_study({.trainable = "shares_updates",
                                        .metric = "score",
                                        .resources = {.gpus = 0, .ranks = 3},
                                        .space = {{"fails", Value(true)}},
                                        .stop = {.iterations = 2},
                                        .checkpoint = {.every = 1},
                                        .max_failures = 1});
  ASSERT_EQ(result.trials.at(0).error, std::nullopt);
  const std::vector<StoredReport> reports = reports_of(result.folder);
  ASSERT_EQ(reports.size(), 2);
  EXPECT_EQ(reports[1].metrics.get<double>("before"), reports[0].metrics.get<double>("after"));
  EXPECT_EQ(reports[1].metrics.get<double>("each"), reports[0].metrics.get<double>("each") + 1);
}

TEST_F(Updates, HogwildRefusesRanksOnSeveralGpus) {
  EXPECT_THAT(
      run_study({.trainable = "shares_updates", .metric = "score", .resources = {.gpus = 2}})
          .trials.at(0)
          .error.value_or(""),
      HasSubstr("{gpus: 1, ranks: 2}"));
}

TEST_F(Updates, WithoutCudaIpcHogwildIsRefusedWithTheReason) {
  if (!detail::kWithCuda) GTEST_SKIP() << "this LibTorch has no CUDA";
  EXPECT_THAT(
      run_study(
          {.trainable = "opens_cuda_ipc", .metric = "score", .resources = {.gpus = 0, .ranks = 2}})
          .trials.at(0)
          .error.value_or(""),
      HasSubstr("CUDA IPC, which is unavailable here: cudaSetDevice failed on rank 0: "));
}

}  // namespace

void register_update_workers(Registry& registry) {
  registry.trainable("fuses", fuses)
      .trainable("shares_updates", shares_updates)
      .trainable("opens_cuda_ipc", opens_cuda_ipc);
}

}  // namespace corral::test
