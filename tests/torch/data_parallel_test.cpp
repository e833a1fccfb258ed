#include "trainers/torch/data_parallel.h"

#include <unistd.h>

#include <fstream>

#include <c10/core/Event.h>
#include <corral/torch.h>

#include "scenarios.h"
#include "scheduler/placement/ranks.h"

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
  if (trial.config().get("share_gpu", false)) pretend_own_host(trial);
  TorchTrial torch(trial);
  const torch::Tensor inputs = torch::arange(100 * 16).mul(0.37).sin().view({100, 16});
  Loader loader =
      torch.loader(Samples{inputs, inputs.sum(1, true)}, {kWholeBatch / trial.world_size()});
  Network model;
  torch.track(model);
  torch::optim::SGD optimizer(model.parameters(),
                              torch::optim::SGDOptions(0.01).momentum(0.9).weight_decay(0.1));
  if (trial.rank() == 0) write_weights(model, trial.folder() / "initial");
  for (int step = 0; step < 10; ++step) {
    optimizer.zero_grad(/*set_to_none=*/step % 2 == 0);
    const auto add_gradients = [&] {
      const Samples batch = loader.next();
      torch::mse_loss(model.forward(batch.inputs), batch.targets).backward();
    };
    if (step >= 6) {  // The last steps accumulate, first with no exchange and then with one.
      const auto local = torch.no_sync();
      add_gradients();
    }
    if (step >= 8) add_gradients();
    add_gradients();
    clip_grad_norm(model.parameters(), 20);
    optimizer.step();
  }
  write_weights(model, trial.folder() / std::to_string(trial.rank()));
  trial.report({{"score", 0}, {"on_gpu", model.last->weight.is_cuda() ? 1 : 0}});
}

/// Only rank 1 uses `rare`, and every rank has batch statistics of its own.
void agrees(Trial& trial) {
  TorchTrial torch(trial);
  nn::Sequential common(nn::Conv2d(3, 4, 3), nn::BatchNorm2d(4));
  nn::Conv2d rare(4, 4, 1);
  nn::ModuleList model(common, rare);
  torch.track(model, "model", {.channels_last = true});
  FusedSgd optimizer(model->parameters(), 0.1);
  const auto backward = [&] {
    torch::Tensor loss;
    {
      const auto mixed = torch.autocast();
      const torch::Tensor features = common->forward(torch::randn({2, 3, 6, 6}));
      TORCH_CHECK(features.dtype() == torch::kBFloat16);
      TORCH_CHECK(features.is_contiguous(torch::MemoryFormat::ChannelsLast));
      loss = (trial.rank() == 1 ? rare(features) : features).to(torch::kFloat).sin().sum();
    }
    loss.backward();
  };
  const auto same_on_all = [&](const torch::Tensor& tensor) {
    const auto own = tensor.to(torch::kDouble).sin().sum().item<double>();
    return trial.mean(own) == own;
  };
  const torch::Tensor rare_before = rare->weight.detach().clone();
  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    {
      const auto local = torch.no_sync();
      backward();
    }
    TORCH_CHECK(!same_on_all(common->parameters()[0].grad()), "no_sync exchanged gradients");
    backward();
    optimizer.step();
    for (const torch::Tensor& each : model->parameters()) TORCH_CHECK(same_on_all(each));
    for (const torch::Tensor& each : model->buffers()) TORCH_CHECK(same_on_all(each));
  }
  TORCH_CHECK(!rare->weight.equal(rare_before) && rare->weight.dtype() == torch::kFloat);
  TORCH_CHECK(rare(torch::ones({1, 4, 1, 1})).dtype() == torch::kFloat, "autocast is still on");
}

/// Rank 1 never comes to its second backward pass.
void freezes(Trial& trial) {
  pretend_own_host(trial);
  TorchTrial torch(trial);
  nn::Linear model(4, 1);
  torch.track(model);
  for (int step = 0; step < 2; ++step) {
    while (step == 1 && trial.rank() == 1) ::pause();
    model(torch::ones({2, 4}, torch.device())).sum().backward();
  }
  trial.report({{"score", model->weight.grad().sum().item<double>()}});
}

/// The GPU is given seconds of work, which must not have ended when a whole step has been issued.
void steps_without_waiting(Trial& trial) {
  pretend_own_host(trial);
  TorchTrial torch(trial);
  nn::Sequential used(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4), nn::Flatten(), nn::Linear(144, 3));
  nn::ModuleList model(used, nn::Linear(2, 2));
  torch.track(model);
  FusedSgd sgd(used[0]->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9));
  FusedAdamW adamw(used[3]->parameters());
  const Samples data{torch::ones({64, 1, 8, 8}, torch::kByte), torch::ones({64}, torch::kLong)};
  const Images images{.pad = 1, .flip = true};
  Loader resident = torch.loader(data, {4, images, 0, true}, "resident");
  Loader pinned = torch.loader(data, {4, images, 2, false}, "pinned");
  const torch::Tensor large = torch::ones({8192, 8192}, torch.device());
  c10::Event drained(torch.device().type());
  for (int round = 0; round < 3; ++round) {  // The first ones load kernels and fill the allocators.
    large.sum().item<double>();
    for (int i = 0; i < 60; ++i) large.mm(large);
    drained.record(c10::impl::VirtualGuardImpl(torch.device().type()).getStream(torch.device()));
    for (Loader* loader : {&resident, &pinned}) {
      const Samples batch = loader->next();
      model->zero_grad();
      nn::functional::cross_entropy(used->forward(batch.inputs), batch.targets).backward();
      clip_grad_norm(model->parameters(), 1);
      sgd.step();
      adamw.step();
    }
  }
  TORCH_CHECK(!drained.query(), "something in the step waited for the GPU");
  large.sum().item<double>();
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
  bool is_root() const override { return true; }
  bool any_on_host(bool holds) override { return holds; }
  void sum_on_host(std::span<float> /*values*/) override {}

  std::vector<bool> pass_had_ended;

 private:
  torch::Tensor earliest_;
};

void twin_towers(Trial& trial) {
  TorchTrial torch(trial);
  std::array towers{torch::nn::Linear(1, 1), torch::nn::Linear(1, 1)};
  torch.track(towers[0], "left");
  torch.track(towers[1], "right");
  const auto output_of = [&](int tower) { return towers.at(tower)(torch::full({1}, tower + 1.0)); };
  const torch::Tensor first = output_of(trial.rank());
  (first + output_of(1 - trial.rank())).sum().backward();
  for (const int tower : {0, 1}) {
    if (towers.at(tower)->weight.grad().item<double>() != tower + 1)
      throw std::runtime_error("the towers' gradients are mixed");
  }
  trial.report({{"score", 0}});
}

struct TwoWeights : nn::Module {
  torch::Tensor left;
  torch::Tensor right;

  explicit TwoWeights(torch::ScalarType type)
      : left(register_parameter("left", torch::zeros({4}, type))),
        right(register_parameter("right", torch::zeros({4}, type))) {}
};

/// The gradient is i times (rank + 1).
void complex_weights(Trial& trial) {
  TorchTrial torch(trial);
  TwoWeights model(torch::kComplexFloat);
  torch.track(model);
  torch::imag(model.left + model.right).sum().mul(trial.rank() + 1).backward();
  TORCH_CHECK(torch::imag(model.left.grad()).eq(1.5).all().item<bool>(), model.left.grad());
}

/// One branch of the model runs on a stream of its own, which is joined as it should be.
void two_streams(Trial& trial) {
  TorchTrial torch(trial);
  TwoWeights model(torch::kFloat);
  torch.track(model);
  const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
  const c10::Stream main = cuda.getStream(torch.device());
  const c10::Stream side = cuda.getStreamFromGlobalPool(torch.device());
  const auto order = [](c10::Stream earlier, c10::Stream later) {
    c10::Event event(c10::kCUDA);
    event.record(earlier);
    event.block(later);
  };
  for (const bool set_to_none : {true, true, false}) {
    model.zero_grad(set_to_none);
    const torch::Tensor left = model.left.sin();
    order(main, side);
    cuda.exchangeStream(side);
    const torch::Tensor right = model.right.sin();
    cuda.exchangeStream(main);
    order(side, main);
    (left + right).sum().mul(trial.rank() + 1).backward();
    TORCH_CHECK((model.left.grad() + model.right.grad()).eq(3).all().item<bool>());
  }
}

void autocasts(Trial& trial) {
  const TorchTrial torch(trial);
  const auto mixed = torch.autocast();
  const torch::Tensor ones = torch::ones({2, 2}, torch.device());
  trial.report({{"score", 0}, {"bfloat16", ones.mm(ones).dtype() == torch::kBFloat16 ? 1 : 0}});
}

void overfills(Trial& trial) {
  const TorchTrial torch(trial);
  torch::empty({std::int64_t{1} << 40U}, torch.device());
}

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

TEST_F(DataParallel, RanksStayEqualWithBuffersUnusedLayersBfloat16AndChannelsLast) {
  expect_passes("agrees", {.gpus = 2});
}

TEST_F(DataParallel, TwoModelsKeepTheirGradientsApartThoughRanksUseThemInAnotherOrder) {
  expect_passes("twin_towers", {.gpus = 2});
}

TEST_F(DataParallel, ComplexGradientsKeepTheirImaginaryPart) {
  expect_passes("complex_weights", {.gpus = 2});
}

TEST_F(DataParallel, AnExchangeThatHangsFailsTheTrialWithTheCause) {
  const StudyResult result = run_study({.trainable = "freezes",
                                        .env = {{"CORRAL_EXCHANGE_TIMEOUT", "2"}},
                                        .metric = "score",
                                        .resources = {.gpus = 2}});
  EXPECT_THAT(result.trials.at(0).error.value_or(""),
              HasSubstr("rank 0: an exchange of tensors has not ended after 2 s"));
}

TEST_F(DataParallel, RanksThatWouldShareAGpuAreRefused) {
  const StudyResult result =
      run_study({.trainable = "fits", .metric = "score", .resources = {.gpus = 1, .ranks = 2}});
  EXPECT_THAT(result.trials.at(0).error.value_or(""), HasSubstr("NCCL needs a GPU for each"));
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
  registry.trainable("fits", fits)
      .trainable("agrees", agrees)
      .trainable("twin_towers", twin_towers)
      .trainable("complex_weights", complex_weights)
      .trainable("two_streams", two_streams)
      .trainable("autocasts", autocasts)
      .trainable("overfills", overfills)
      .trainable("freezes", freezes)
      .trainable("steps_without_waiting", steps_without_waiting);
}

}  // namespace corral::test
