#include <fstream>

#include <corral/torch.h>

#include "scenarios.h"
#include "support/records.h"

namespace corral::test {
namespace {

namespace nn = torch::nn;

/// A hash of bytes, small enough for a metric to hold exactly.
class Fingerprint {
 public:
  void add(const torch::Tensor& tensor) {
    const torch::Tensor dense = tensor.detach().cpu().contiguous();
    bytes_.append(static_cast<const char*>(dense.data_ptr()), dense.nbytes());
  }
  double value() const { return static_cast<double>(std::hash<std::string>()(bytes_) >> 24U); }

 private:
  std::string bytes_;
};

/// Reports fingerprints that it takes itself, straight from the model and the optimizer.
class Watched : public TorchTrainable {
 public:
  explicit Watched(Trial& trial)
      : TorchTrainable(trial),
        loader_(loader(
            Samples{torch::arange(512).mul(0.3).sin().view({64, 8}), torch::ones({64, 1})}, {4})) {
    track(model_);
    track(optimizer_);
    trial.track("owner", owner_);
  }

  void configure(const Config& config) override {
    optimizer_.param_groups()[0].options().set_lr(config.get<double>("lr"));
  }

  Metrics step() override {
    if (std::exchange(owner_, trial().id()) != trial().id() && trial().rank() == 0)
      std::ofstream(clones_, std::ios::app) << '.';
    const double before = fingerprint();
    const Samples batch = loader_.next();
    optimizer_.zero_grad();
    torch::mse_loss(model_->forward(batch.inputs), batch.targets).backward();
    optimizer_.step();
    return {{"score", trial().id()},
            {"before", before},
            {"after", fingerprint()},
            {"lr", optimizer_.param_groups()[0].options().get_lr()}};
  }

  bool done() const override { return detail::try_read_file(clones_).value_or("").size() >= 3; }

 private:
  double fingerprint() {
    Fingerprint print;
    for (const torch::Tensor& buffer : model_->buffers()) print.add(buffer);
    for (const torch::Tensor& parameter : model_->parameters()) {
      print.add(parameter);
      const auto found = optimizer_.state().find(parameter.unsafeGetTensorImpl());
      if (found == optimizer_.state().end()) continue;
      const auto& moments = dynamic_cast<const torch::optim::AdamParamState&>(*found->second);
      print.add(moments.exp_avg());
      print.add(moments.exp_avg_sq());
      print.add(torch::tensor(moments.step()));
    }
    if (trial().mean(print.value()) != print.value())
      throw std::runtime_error("the ranks' states differ");
    return print.value();
  }

  nn::Sequential model_{nn::Linear(8, 16), nn::BatchNorm1d(16), nn::Dropout(0.2),
                        nn::Linear(16, 1)};
  torch::optim::Adam optimizer_{model_->parameters(), torch::optim::AdamOptions(123)};
  Loader loader_;
  int owner_ = trial().id();
  std::filesystem::path clones_ = trial().folder() / "../clones";
};

/// Its weights, its data and its dropout all come from the generators.
void draws(Trial& trial) {
  static int trials_before = 0;
  pretend_own_host(trial);
  TorchTrial torch(trial);
  nn::Sequential model(nn::Linear(8, 8), nn::Dropout(0.5), nn::Linear(8, 1));
  torch.track(model);
  model->forward(torch::randn({4, 8}, torch.device())).sum().backward();
  Fingerprint print;
  for (const torch::Tensor& parameter : model->parameters()) print.add(parameter.grad());
  trial.report({{"score", print.value()}, {"trials_before", trials_before++}});
}

/// Tracks tensors outside any model. Its first attempt fails after one iteration.
void tracks_loose_tensors(Trial& trial) {
  const TorchTrial torch(trial);
  torch::Tensor average = torch::zeros({2}, torch.device());
  torch::Tensor weight = torch::zeros({2}, torch::device(torch.device()).requires_grad(true));
  std::vector<torch::Tensor> history;
  torch::optim::SGD optimizer({weight}, 1);
  trial.track("average", average);
  trial.track("weight", weight);
  trial.track("history", history);
  while (trial.iteration() < 2) {
    if (trial.iteration() == 1 && trial.rank() == 0 &&
        std::filesystem::create_directory(trial.folder() / "failed"))
      throw std::runtime_error("once");
    optimizer.zero_grad();
    weight.sum().backward();
    optimizer.step();
    average += weight.detach();
    history.insert(history.end(), {average.clone(), torch::ones({1})});
    TORCH_CHECK(average.device() == torch.device() && history[0].device() == torch.device() &&
                history[1].is_cpu());
    trial.report({{"score", (average + history[0]).sum().item<double>()}});
  }
}

template <class Optimizer>
std::unique_ptr<torch::optim::Optimizer> optimizer_for(const nn::Module& model,
                                                       const auto& options) {
  // The last parameter has a group of its own.
  std::vector<torch::Tensor> parameters = model.parameters();
  const torch::optim::OptimizerParamGroup last({parameters.back()});
  parameters.pop_back();
  auto optimizer = std::make_unique<Optimizer>(parameters, options);
  optimizer->add_param_group(last);
  optimizer->param_groups()[1].options().set_lr(0.05);
  return optimizer;
}

/// Two models with an optimizer each, dropout and a frozen layer, in the function form.
void two_models(Trial& trial) {
  TorchTrial torch(trial);
  nn::Sequential body(nn::Linear(4, 8), nn::Dropout(0.3),
                      nn::Linear(8, trial.config().get("width", 8)));
  nn::Linear head(trial.config().get("width", 8), 1);
  body[0]->parameters()[0].requires_grad_(false).fill_(0.25);
  const auto first =
      trial.config().get<bool>("sgd")
          ? optimizer_for<FusedSgd>(*body, torch::optim::SGDOptions(0.01).momentum(0.9))
          : optimizer_for<torch::optim::RMSprop>(
                *body, torch::optim::RMSpropOptions(0.01).momentum(0.5).centered(true));
  const auto second =
      optimizer_for<FusedAdamW>(*head, torch::optim::AdamWOptions(0.01).amsgrad(true));
  torch.track(body, "body", {.save_frozen = false});
  torch.track(head, "head");
  torch.track(*first, "first");
  torch.track(*second, "second");
  Loader loader =
      torch.loader(Samples{torch::arange(60).cos().view({15, 4}), torch::ones({15, 1})}, {2});
  while (true) {
    for (const Samples& batch : loader.epoch()) {
      for (const auto* optimizer : {&first, &second}) (*optimizer)->zero_grad();
      const torch::Tensor loss = torch::mse_loss(head(body->forward(batch.inputs)), batch.targets);
      loss.backward();
      for (const auto* optimizer : {&first, &second}) (*optimizer)->step();
      trial.report({{"score", loss.item<double>()}});
    }
  }
}

/// Fails after each report, so that it can be resumed with other resources. The ranks share a batch
/// of 12.
void moves(Trial& trial) {
  TorchTrial torch(trial);
  nn::Sequential model(nn::Linear(1, 4), nn::BatchNorm1d(4));
  torch.track(model);
  std::unique_ptr<torch::optim::Optimizer> optimizer =
      std::make_unique<FusedAdamW>(model->parameters());
  if (trial.config().get("rmsprop", false))
    optimizer = std::make_unique<torch::optim::RMSprop>(model->parameters());
  torch.track(*optimizer);
  const torch::Tensor bits = torch::pow(2, torch::arange(24));
  Loader loader = torch.loader(Samples{bits.log().view({-1, 1}), bits}, {12 / trial.world_size()});
  const auto fingerprint = [&] {
    Fingerprint print;
    for (const torch::Tensor& buffer : model->buffers()) print.add(buffer);
    for (const torch::Tensor& parameter : model->parameters()) {
      print.add(parameter);
      const auto found = optimizer->state().find(parameter.unsafeGetTensorImpl());
      if (found != optimizer->state().end())
        print.add(dynamic_cast<const torch::optim::AdamWParamState&>(*found->second).exp_avg_sq());
    }
    return print.value();
  };
  const double before = fingerprint();
  const auto draw = torch::rand({}, torch::kDouble).item<double>();
  const double repeats =
      trial.mean(trial.rank() == 0 ? draw : 0, trial.rank() == 0 ? 1 : 0) == draw ? 1 : 0;
  const Samples batch = loader.next();
  model->forward(batch.inputs).sin().sum().backward();
  optimizer->step();
  trial.report(
      {{"score", 0},
       {"before", before},
       {"after", fingerprint()},
       {"draws_like_rank_0", std::round(trial.mean(repeats) * trial.world_size())},
       {"seen", std::round(trial.mean(batch.targets.sum().item<double>()) * trial.world_size())}});
  throw std::runtime_error("moving on");
}

class Mirror {
 public:
  static constexpr auto interface() {
    return Actor<Mirror()>("Mirror").method<&Mirror::reflect>("reflect").method<&Mirror::scribble>(
        "scribble");
  }

  torch::Tensor reflect(const torch::Tensor& tensor) const {
    return tensor.to(device_).transpose(0, -1);
  }
  double scribble(const Object<torch::Tensor>& object) const {
    return object.get().fill_(7).to(device_).mean().item<double>();
  }

 private:
  torch::Device device_ = this_actor::device() ? torch::kCUDA : torch::kCPU;
};

using TorchState = TorchTest;

TEST_F(TorchState, ACloneInPlaceHasItsDonorsStateAndTheMutatedLearningRate) {
  expect_exact_clones(4, 2, {.simulate = 8});
}

TEST_F(TorchState, ARebuiltCloneHasItsDonorsStateAndTheMutatedLearningRate) {
  expect_exact_clones(2, 2, {.simulate = 4}, {{"unread", Uniform{0, 1}}});
}

TEST_F(TorchState, ATrialThatPausesEveryIterationEndsAsAnUnbrokenOne) {
  for (const bool sgd : {true, false}) {
    const Study study{.trainable = "two_models",
                      .metric = "score",
                      .trials = 2,
                      .resources = {.gpus = 2},
                      .space = {{"sgd", Value(sgd)}},
                      .policy = Pbt{.replaced_fraction = 0},
                      .stop = {.iterations = 5}};
    const StudyResult unbroken = run_study(study, {.simulate = 4});
    const StudyResult paused = run_study(study, {.simulate = 2});
    ASSERT_EQ(paused.trials.at(1).error, std::nullopt);
    EXPECT_GT(paused.trials[1].attempts, 2);
    for (const char* entry : {"body", "head", "first", "second"}) {
      const std::string file = std::string("checkpoints/1/iteration-5/") + entry + ".safetensors";
      EXPECT_EQ(detail::try_read_file(paused.folder / file).value_or("missing"),
                detail::try_read_file(unbroken.folder / file))
          << entry;
    }
    EXPECT_THAT(detail::try_read_file(paused.folder / "checkpoints/1/iteration-5/body.safetensors")
                    .value_or(""),
                AllOf(HasSubstr("0.bias"), Not(HasSubstr("0.weight"))));
  }
}

TEST_F(TorchState, ACloneOfAnotherShapeFailsAndNamesTheTensor) {
  const Study study{.trainable = "two_models",
                    .metric = "score",
                    .trials = 2,
                    .space = {{"sgd", Value(true)}, {"width", IntRange{10, 500}}},
                    .policy = Pbt{.resample_probability = 1},
                    .stop = {.iterations = 8}};
  std::string errors;
  for (const TrialResult& trial : run_study(study, {.simulate = 1}).trials)
    errors += trial.error.value_or("");
  EXPECT_THAT(errors, HasSubstr("tensor '2.bias' of 'body' is"));
}

TEST_F(TorchState, ACheckpointRestoresAtAnotherNumberOfRanks) {
  expect_restores_elsewhere({.gpus = 2}, {.gpus = 4}, {.simulate = 4});
  expect_restores_elsewhere({.gpus = 3}, {.gpus = 0}, {.simulate = 4});
}

TEST_F(TorchState, ACheckpointOfAnotherOptimizerFailsAndNamesTheTensor) {
  const StudyResult first =
      run_study({.trainable = "moves", .metric = "score", .checkpoint = {.every = 1}});
  const StudyResult second = resume(
      first.folder, {.overrides = {"space.rmsprop=true"}, .retry_failed = true, .quiet = true});
  EXPECT_THAT(second.trials.at(0).error.value_or(""),
              HasSubstr("no tensor 'model.0.weight.square_avg'"));
}

TEST_F(TorchState, TensorsOfAnyDtypeAndStridesTravel) { expect_tensors_travel(0, {.simulate = 1}); }

}  // namespace

void TorchTest::expect_exact_clones(int trials, int gpus, const ClusterOptions& node, Space space) {
  space["lr"] = LogUniform{1e-4, 1e-2};
  const StudyResult result = run_study({.trainable = "watched",
                                        .metric = "score",
                                        .trials = trials,
                                        .resources = {.gpus = gpus},
                                        .space = space,
                                        .policy = Pbt{.resample_probability = 1}},
                                       node);
  for (const TrialResult& trial : result.trials) {
    EXPECT_EQ(trial.error, std::nullopt);
    EXPECT_TRUE(!result.simulated || trial.attempts == 1) << "an exploit restarts nobody";
  }
  const std::vector<StoredReport> reports = reports_of(result.folder);
  EXPECT_GE(expect_unbroken_lineage(reports), 3);
  for (const StoredReport& report : reports) {
    EXPECT_TRUE(!report.after_clone || report.metrics.get<double>("lr") !=
                                           report.after_clone->donor_config.get<double>("lr"));
  }
}

void TorchTest::expect_restores_elsewhere(const Resources& first, const Resources& then,
                                          const ClusterOptions& node) {
  Study study{
      .trainable = "moves", .metric = "score", .resources = first, .checkpoint = {.every = 1}};
  const std::filesystem::path folder = run_study(study, node).folder;
  study.resources = then;
  study.stop.iterations = 2;
  EXPECT_EQ(
      resume(folder, {.study = study, .retry_failed = true, .quiet = true}).trials.at(0).error,
      std::nullopt);
  const std::vector<StoredReport> reports = reports_of(folder);
  ASSERT_EQ(reports.size(), 2);
  const auto value = [&](int report, const char* name) {
    return reports[report].metrics.get<double>(name);
  };
  EXPECT_EQ(value(1, "before"), value(0, "after"));
  EXPECT_EQ(value(0, "seen") + value(1, "seen"), 0xFFFFFF) << "the epoch goes on, each sample once";
  EXPECT_EQ(value(1, "draws_like_rank_0"), 1);
}

void TorchTest::expect_tensors_travel(int gpus, const ClusterOptions& node) {
  const Cluster cluster(node);
  const auto mirror = cluster.spawn<Mirror>({.gpus = gpus});
  const torch::Tensor grid = torch::arange(600 * 400).remainder(97).view({600, 400});
  for (const auto dtype : {torch::kBool, torch::kUInt8, torch::kInt64, torch::kHalf,
                           torch::kBFloat16, torch::kDouble, torch::kComplexFloat}) {
    for (const torch::Tensor& tensor :
         {grid, grid.slice(0, 1, 9, 3).slice(1, 5, 9), grid[0][1].expand({2, 3}), grid[2][3],
          grid.slice(0, 0, 0)}) {
      const torch::Tensor sent = dtype == torch::kInt64 ? tensor : tensor.to(dtype);
      const torch::Tensor returned = mirror.call<&Mirror::reflect>(sent).get();
      EXPECT_TRUE(returned.dtype() == dtype && returned.equal(sent.transpose(0, -1)))
          << dtype << " " << sent.sizes();
    }
  }
  const Object<torch::Tensor> zeros = cluster.put(torch::zeros({100'000}));
  EXPECT_EQ(mirror.call<&Mirror::scribble>(zeros).get(), 7);
  EXPECT_EQ(zeros.get().sum().item<double>(), 0) << "an object is immutable";
}

void TorchTest::expect_same_warm_or_cold(const Resources& resources, const ClusterOptions& node) {
  Study study{.trainable = "draws",
              .metric = "score",
              .trials = 3,
              .resources = resources,
              .max_concurrent = 1};
  const StudyResult warm = run_study(study, node);
  study.warm = false;
  const StudyResult cold = run_study(study, node);
  for (int id = 0; id < study.trials; ++id) {
    ASSERT_EQ(warm.trials[id].error, std::nullopt);
    EXPECT_EQ(warm.trials[id].metrics.at("trials_before"), id);
    EXPECT_EQ(cold.trials[id].metrics.at("trials_before"), 0);
    EXPECT_EQ(warm.trials[id].score, cold.trials[id].score);
  }
  EXPECT_NE(warm.trials[0].score, warm.trials[1].score);
}

void TorchTest::expect_tracked_tensors_return(const ClusterOptions& node) {
  const TrialResult trial = run_study({.trainable = "tracks_loose_tensors",
                                       .metric = "score",
                                       .resources = {.gpus = 2},
                                       .checkpoint = {.every = 1},
                                       .max_failures = 1},
                                      node)
                                .trials.at(0);
  ASSERT_EQ(trial.error, std::nullopt);
  EXPECT_EQ(trial.attempts, 2);
  EXPECT_EQ(trial.metrics.at("score"), -8);
}

void register_state_workers(Registry& registry) {
  registry.trainable("tracks_loose_tensors", tracks_loose_tensors);
  registry.trainable<Watched>("watched")
      .trainable("two_models", two_models)
      .trainable("moves", moves)
      .trainable("draws", draws)
      .actor<Mirror>();
}

}  // namespace corral::test
