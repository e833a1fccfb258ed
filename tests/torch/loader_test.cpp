#include <set>
#include <thread>

#include <ATen/ATen.h>

#include "corral/torch/trial.h"
#include "scenarios.h"

namespace corral::test {
namespace {

/// Each sample is its own index, and some cannot be read.
class Numbers final : public Dataset {
 public:
  explicit Numbers(std::int64_t size, std::int64_t damaged = -1) : size_(size), damaged_(damaged) {}

  std::int64_t size() const override { return size_; }

  Samples batch(std::span<const std::int64_t> indexes) const override {
    if (std::ranges::count(indexes, damaged_) > 0) throw std::out_of_range("a damaged sample");
    const at::Tensor values = at::tensor(at::IntArrayRef(indexes.data(), indexes.size()));
    return {values, values};
  }

 private:
  std::int64_t size_;
  std::int64_t damaged_;
};

std::size_t thread_count() { return names_in("/proc/self/task").size(); }

void leaves_early(Trial& trial) {
  TorchTrial torch(trial);
  const auto data = std::make_shared<Numbers>(4096);
  Loader alone = torch.loader(data, {.batch_size = 8, .workers = 0}, "same");
  const std::size_t threads_before = thread_count();
  {
    Loader loader = torch.loader(data, {.batch_size = 8, .workers = 8}, "same");
    for (int exit = 0; exit < 1000; ++exit) {
      TORCH_CHECK(loader.epochs_done() == exit);
      const Loader::Epoch ends_with_it = alone.epoch();
      try {
        int steps = exit % 5;
        for (const Samples& batch : loader.epoch()) {
          TORCH_CHECK(batch.inputs.equal(alone.next().inputs), "a stale batch, after exit ", exit);
          if (steps-- > 0) continue;
          if (exit % 2 == 0) break;
          throw std::range_error("leaving");
        }
      } catch (const std::range_error&) {
        TORCH_CHECK(thread_count() == threads_before + 8);
      }
    }
  }
  // A thread that has been joined can be listed a moment longer.
  TORCH_CHECK(eventually([&] { return thread_count() == threads_before; }), "a thread has leaked");
}

/// Reports after each batch, so that the policy unwinds it in the middle of an epoch.
void reports_within_an_epoch(Trial& trial) {
  TorchTrial torch(trial);
  static const std::size_t threads_before = thread_count();
  TORCH_CHECK(eventually([&] { return thread_count() == threads_before; }), "a thread has leaked");
  Loader loader = torch.loader(std::make_shared<Numbers>(4096), {.batch_size = 8, .workers = 8});
  for (const Samples& batch : loader.epoch())
    trial.report({{"score", trial.id()}, {"first", batch.inputs[0].item<double>()}});
}

void meets_a_damaged_sample(Trial& trial) {
  const TorchTrial torch(trial);
  Loader loader = torch.shard(std::make_shared<Numbers>(100, 57), {.batch_size = 10, .workers = 4});
  std::int64_t seen = 0;
  try {
    for (const Samples& batch : loader.epoch()) seen += batch.size();
  } catch (const std::out_of_range&) {
    trial.finish({{"score", seen}, {"next", loader.next().inputs[0].item<double>()}});
  }
}

void counts_samples(Trial& trial) {
  TorchTrial torch(trial);
  const auto mean_of = [&](std::int64_t size) {
    double total = 0;
    double count = 0;
    for (const Samples& batch : torch.shard(std::make_shared<Numbers>(size), {2}).epoch()) {
      total += batch.inputs.sum().item<double>();
      count += static_cast<double>(batch.size());
    }
    return trial.mean(total, count);
  };
  // In an epoch, each sample sets a bit of its own.
  Loader loader = torch.loader(Samples{at::pow(2, at::arange(11)), at::arange(11)}, {1});
  double bits = 0;
  double steps = 0;
  for (const Samples& batch : loader.epoch()) {
    bits += batch.inputs.item<double>();
    ++steps;
  }
  TORCH_CHECK(trial.mean(steps) == steps);
  trial.report(
      {{"score", mean_of(10)},
       {"fewer_than_ranks", mean_of(2)},
       {"distinct", std::popcount(static_cast<unsigned>(trial.mean(bits) * trial.world_size()))}});
}

/// Which crop of `image`, counting mirrored ones, `result` is. -1 if it is none.
int crop_number(const at::Tensor& image, const at::Tensor& result, int pad) {
  const at::Tensor padded = at::constant_pad_nd(image, {pad, pad, pad, pad});
  int number = 0;
  for (int top = 0; top <= 2 * pad; ++top) {
    for (int left = 0; left <= 2 * pad; ++left) {
      const at::Tensor crop = padded.narrow(1, top, image.size(1)).narrow(2, left, image.size(2));
      for (const at::Tensor& candidate : {crop, crop.flip(2)}) {
        if (result.allclose(candidate, 0, 1e-4)) return number;
        ++number;
      }
    }
  }
  return -1;
}

void augments(Trial& trial) {
  TorchTrial torch(trial);
  const at::Tensor bytes = at::randint(1, 256, {320, 6, 9, 3}, at::kByte).permute({0, 3, 1, 2});
  const at::Tensor mean = at::tensor({0.1F, 0.5F, 0.9F}).view({3, 1, 1});
  const Images images{.pad = 1, .flip = true, .mean = {0.1, 0.5, 0.9}, .std = {0.25}};
  const auto plain = [&](const at::Tensor& inputs) { return (inputs.cpu() * 0.25) + mean; };
  for (const at::Tensor& inputs : {bytes.contiguous(), bytes.to(at::kDouble) / 255}) {
    const Samples data{inputs, at::arange(320)};
    Loader on_host = torch.loader(data, {32, images, 2, false}, "same");
    Loader on_device = torch.loader(data, {32, images, 2, true}, "same");
    std::set<int> crops;
    for (const Samples& batch : on_host.epoch()) {
      const Samples other = on_device.next();
      TORCH_CHECK(batch.inputs.device() == torch.device() && batch.targets.equal(other.targets));
      TORCH_CHECK(batch.inputs.allclose(other.inputs, 0, 1e-5));
      for (int i = 0; i < batch.size(); ++i)
        crops.insert(
            crop_number(bytes[batch.targets[i].item<int>()] / 255.0, plain(batch.inputs[i]), 1));
    }
    TORCH_CHECK(crops.size() == 18 && !crops.contains(-1), "crops: ", crops.size());
    for (const bool resident : {false, true}) {
      const Samples first = torch.shard(data, {32, images, 2, resident}).next();
      TORCH_CHECK(plain(first.inputs).allclose(bytes.narrow(0, 0, 32) / 255.0, 0, 1e-5));
    }
  }
}

void asks_wrongly(Trial& trial) {
  TorchTrial torch(trial);
  const auto expect = [&](const LoaderData& data, const LoaderOptions& options, const char* words) {
    const std::string message = error_of<InvalidInput>([&] { torch.loader(data, options).next(); });
    TORCH_CHECK(message.find(words) != std::string::npos, message);
  };
  const Samples colour{at::zeros({4, 3, 2, 2}), at::zeros({4})};
  expect(colour, {5}, "lower the batch size");
  expect(colour, {0}, "batch_size is 0");
  expect(colour, {1, Images{.mean = {0, 0}}}, "3 channels, and mean has 2 values");
  expect(colour, {1, Images{.std = {0}}}, "must be above 0");
  expect(Samples{at::zeros({4, 2, 2}), at::zeros({4})}, {1, Images()}, "unsqueeze(1)");
  expect(Samples{at::zeros({4}), at::zeros({3})}, {1}, "a row for each sample");
  expect(Samples{at::zeros({4}), {}}, {1}, "a row for each sample");
  expect(std::make_shared<Numbers>(4), {.on_device = true}, "only Samples");
}

using Loaders = TorchTest;

TEST_F(Loaders, AThousandEarlyExitsWithEightWorkersLeaveNothingBehind) {
  expect_passes("leaves_early", {.gpus = 1});
}

TEST_F(Loaders, APolicyMayCloneAndStopATrialWithinAnEpoch) {
  const StudyResult result = run_study({.trainable = "reports_within_an_epoch",
                                        .metric = "score",
                                        .trials = 2,
                                        .space = {{"lr", Uniform{0, 1}}},
                                        .policy = Pbt{.synchronous = true},
                                        .stop = {.iterations = 20}});
  EXPECT_THAT(each(result, &TrialResult::error), ::testing::Each(std::nullopt));
  EXPECT_EQ(result.trials[0].metrics.at("first"), result.trials[1].metrics.at("first"))
      << "a clone goes on from its donor's place in the epoch";
}

TEST_F(Loaders, AWorkersExceptionReachesTheLoopAtItsBatch) {
  EXPECT_EQ(expect_passes("meets_a_damaged_sample", {.gpus = 1}),
            (Metrics{{"score", 50}, {"next", 0}}));
}

TEST_F(Loaders, ShardsHoldEachSampleOnceAndTrainingGivesAllRanksTheSameSteps) {
  EXPECT_EQ(expect_passes("counts_samples", {.gpus = 4}),
            (Metrics{{"score", 4.5}, {"fewer_than_ranks", 0.5}, {"distinct", 8}}));
}

TEST_F(Loaders, BothWaysOfMakingBatchesGiveEveryCropAndFlip) {
  expect_passes("augments", {.gpus = 1});
}

TEST_F(Loaders, WrongOptionsAreExplained) { expect_passes("asks_wrongly", {.gpus = 1}); }

TEST_F(Loaders, FilesBecomeTensors) {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
  const std::string columns("\0\1\0\4\0\2\0\5\0\3\1\0", 12);
  const std::string npy = std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0';
  EXPECT_TRUE(read_npy(write("a.npy", npy + header + columns))
                  .equal(at::tensor({1, 2, 3, 4, 5, 256}, at::kShort).view({2, 3})));
  const Samples cifar = read_cifar10({write("one", "\7" + std::string(3072, 'a')),
                                      write("two", "\2" + std::string(3071, 'a') + "b")});
  EXPECT_TRUE(cifar.targets.equal(at::tensor({7, 2}, at::kLong)));
  EXPECT_EQ(cifar.inputs[1][2][31][31].item<int>(), 'b');
}

}  // namespace

void register_loader_workers(Registry& registry) {
  registry.trainable("leaves_early", leaves_early)
      .trainable("reports_within_an_epoch", reports_within_an_epoch)
      .trainable("meets_a_damaged_sample", meets_a_damaged_sample)
      .trainable("counts_samples", counts_samples)
      .trainable("augments", augments)
      .trainable("asks_wrongly", asks_wrongly);
}

}  // namespace corral::test
