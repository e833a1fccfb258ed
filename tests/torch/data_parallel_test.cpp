#include "corral/trainers/torch/data_parallel.h"

#include <fstream>

#include <corral/torch.h>

#include "scenarios.h"

namespace corral::test {
namespace {

namespace nn = torch::nn;

constexpr int kWholeBatch = 24;

/// Over 3 MB, so several buckets, with a frozen, an unused and a twice-used layer.
struct Network : nn::Module {
  nn::Linear frozen = register_module("frozen", nn::Linear(16, 16));
  nn::Linear first = register_module("first", nn::Linear(16, 600));
  nn::Linear twice = register_module("twice", nn::Linear(600, 600));
  nn::Linear unused = register_module("unused", nn::Linear(4, 4));
  nn::Linear wide = register_module("wide", nn::Linear(600, 600));
  nn::Linear last = register_module("last", nn::Linear(600, 1));

  Network() {
    for (torch::Tensor& parameter : frozen->parameters()) parameter.requires_grad_(false);
  }

  torch::Tensor forward(const torch::Tensor& inputs) {
    return last(wide(twice(twice(first(frozen(inputs)).tanh()).tanh()).tanh()).tanh());
  }
};

void write_weights(const nn::Module& model, const std::filesystem::path& file) {
  const torch::Tensor flat = nn::utils::parameters_to_vector(model.parameters()).detach().cpu();
  std::ofstream(file, std::ios::binary)
      .write(static_cast<const char*>(flat.data_ptr()),
             static_cast<std::streamsize>(flat.nbytes()));
}

torch::Tensor read_weights(const std::filesystem::path& file) {
  std::string bytes = detail::try_read_file(file).value_or("");
  return torch::from_blob(bytes.data(), {std::ssize(bytes) / 4}).clone();
}

/// Every rank starts from different weights, so this also needs the initial broadcast.
void fits(Trial& trial) {
  if (trial.config().get("share_gpu", false)) {
    for (const auto& [name, value] :
         Environment{{"NCCL_HOSTID", "rank-" + std::to_string(trial.rank())},
                     {"NCCL_NET", "Socket"},
                     {"NCCL_P2P_DISABLE", "1"},
                     {"NCCL_SHM_DISABLE", "1"}}) {
      detail::set_env(name, value);
    }
  }
  TorchTrial torch(trial);
  const torch::Tensor inputs = torch::arange(100 * 16).mul(0.37).sin().view({100, 16});
  Loader loader = torch.loader({inputs, inputs.sum(1, true)}, kWholeBatch / trial.world_size());
  Network model;
  torch.track(model);
  torch::optim::SGD optimizer(model.parameters(),
                              torch::optim::SGDOptions(0.01).momentum(0.9).weight_decay(0.1));
  if (trial.rank() == 0) write_weights(model, trial.folder() / "initial");
  for (int step = 0; step < 10; ++step) {
    optimizer.zero_grad(/*set_to_none=*/step % 2 == 0);
    for (int pass = 0; pass < 1 + (step / 8); ++pass) {  // The last steps accumulate two passes.
      const Samples batch = loader.next();
      torch::mse_loss(model.forward(batch.inputs), batch.targets).backward();
    }
    optimizer.step();
  }
  write_weights(model, trial.folder() / std::to_string(trial.rank()));
  trial.report({{"score", 0}, {"on_gpu", model.last->weight.is_cuda() ? 1 : 0}});
}

void counts_samples(Trial& trial) {
  TorchTrial torch(trial);
  const Samples data{torch::arange(10), torch::arange(10)};
  double total = 0;
  double count = 0;
  for (const Samples& batch : torch.shard(data, 2)) {
    total += batch.inputs.sum().item<double>();
    count += static_cast<double>(batch.size());
  }
  // In an epoch, each of 8 samples sets a bit of its own.
  Loader loader = torch.loader({torch::pow(2, torch::arange(8)), torch::arange(8)}, 1);
  double bits = 0;
  while (loader.epoch() == 0) bits += loader.next().inputs.item<double>();
  trial.report(
      {{"score", trial.mean(total, count)}, {"bits", trial.mean(bits) * trial.world_size()}});
}

/// Notes, at each exchange, whether the backward pass has yet reached `earliest`.
class Recorder final : public detail::Collective {
 public:
  explicit Recorder(torch::Tensor earliest) : earliest_(std::move(earliest)) {}
  void average(const at::Tensor& /*tensor*/) override {
    pass_had_ended.push_back(earliest_.grad().defined());
  }
  void broadcast(const at::Tensor& /*tensor*/) override {}
  void wait() override {}

  std::vector<bool> pass_had_ended;

 private:
  torch::Tensor earliest_;
};

class DataParallelRanks : public TorchTest, public ::testing::WithParamInterface<int> {};

TEST_P(DataParallelRanks, MatchOneRankAndEachOther) {
  expect_ranks_match_one({.gpus = GetParam(), .ranks = GetParam()}, {.simulate = 4});
}

INSTANTIATE_TEST_SUITE_P(Ranks, DataParallelRanks, ::testing::Values(2, 3, 4),
                         ::testing::PrintToStringParamName());

using DataParallel = TorchTest;

TEST_F(DataParallel, ABucketIsSentWhileTheBackwardPassGoesOn) {
  Network model;
  Recorder recorder(model.first->weight);
  const detail::DataParallel parallel(model.parameters(), {}, recorder);
  model.forward(torch::ones({2, 16})).sum().backward();
  EXPECT_THAT(recorder.pass_had_ended, ElementsAre(false, true));
  EXPECT_TRUE(model.wide->weight.grad().is_alias_of(model.last->weight.grad()))
      << "gradients live in flat buckets";
  EXPECT_FALSE(model.unused->weight.grad().defined());
}

TEST_F(DataParallel, ShardsHoldEachSampleOnce) {
  const Metrics metrics =
      run_study({.trainable = "counts_samples", .metric = "score", .resources = {.gpus = 4}})
          .trials.at(0)
          .metrics;
  EXPECT_EQ(metrics.at("score"), 4.5);
  EXPECT_EQ(metrics.at("bits"), 255);
}

TEST_F(DataParallel, RanksThatWouldShareAGpuAreRefused) {
  const StudyResult result =
      run_study({.trainable = "fits", .metric = "score", .resources = {.gpus = 1, .ranks = 2}});
  EXPECT_THAT(result.trials.at(0).error.value_or(""), HasSubstr("NCCL needs a GPU for each"));
}

TEST_F(DataParallel, ADamagedIdxFileIsNamed) {
  const std::string header("\0\0\x08\x02\0\0\0\x02\0\0\0\x03", 12);
  EXPECT_EQ(read_idx(write("whole", header + "abcdef"))[1][2].item<int>(), 'f');
  EXPECT_THAT(error_of<InvalidInput>([&] { read_idx(write("short", header + "abc")); }),
              HasSubstr("short is cut short"));
  EXPECT_THAT(error_of<InvalidInput>([&] { read_idx(write("text", "hello")); }),
              HasSubstr("text is not an IDX file"));
}

}  // namespace

void TorchTest::expect_ranks_match_one(const Resources& resources, const ClusterOptions& node,
                                       const Config& options) {
  Study study{.trainable = "fits", .metric = "score", .resources = {.gpus = 1}};
  const std::filesystem::path alone = run_study(study, node).folder / "trials/0";
  study.resources = resources;
  for (const auto& [name, value] : options.entries()) study.space[name] = value;
  const StudyResult result = run_study(study, node);
  ASSERT_EQ(result.trials.at(0).error, std::nullopt);
  EXPECT_EQ(result.trials[0].metrics.at("on_gpu"), result.simulated ? 0 : 1);

  const std::filesystem::path together = result.folder / "trials/0";
  const torch::Tensor expected = read_weights(alone / "0");
  const auto difference = (read_weights(together / "0") - expected).abs().max().item<double>();
  RecordProperty("largest_difference", ::testing::PrintToString(difference));
  EXPECT_GT((read_weights(alone / "initial") - expected).abs().max().item<double>(), 1e-2)
      << "training moved the weights";
  EXPECT_LT(difference, 1e-5);
  for (int rank = 1; rank < detail::rank_count(resources); ++rank) {
    EXPECT_TRUE(detail::try_read_file(together / std::to_string(rank)) ==
                detail::try_read_file(together / "0"))
        << "rank " << rank << " differs";
  }
}

void register_data_parallel_workers(Registry& registry) {
  registry.trainable("fits", fits).trainable("counts_samples", counts_samples);
}

}  // namespace corral::test
