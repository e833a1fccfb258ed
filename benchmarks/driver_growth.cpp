// Shows that the driver's cost for each trial does not grow with the study: the processor time and
// the memory of this process, over studies of 1,000 and of 10,000 trials that do next to nothing.

#include <sys/resource.h>

#include <corral/corral.h>
#include <fmt/core.h>

#include "runtime/files.h"
#include "tuning/search/cost.h"

namespace {

struct Usage {
  double seconds;
  double peak_kib;
};

Usage usage() {
  rusage own{};
  ::getrusage(RUSAGE_SELF, &own);
  const auto seconds = [](timeval time) {
    return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_usec) / 1e6);
  };
  return {seconds(own.ru_utime) + seconds(own.ru_stime), static_cast<double>(own.ru_maxrss)};
}

void train(corral::Trial& trial) {
  auto loss = trial.config().get<double>("x");
  trial.track("loss", loss);
  while (true) trial.report({{"loss", loss /= 2}});
}

/// For each trial.
Usage cost_of(int trials, double idle_kib) {
  const corral::detail::PrivateFolder folder;
  const double began = usage().seconds;
  corral::run({.trainable = "train",
               .metric = "loss",
               .trials = trials,
               .space = {{"x", corral::Uniform{0, 1}}},
               .stop = {.iterations = 3}},
              {.out = folder.path() / "study", .cluster = {.simulate = 8}, .quiet = true});
  return {(usage().seconds - began) / trials, (usage().peak_kib - idle_kib) / trials};
}

}  // namespace

int main(int argc, char** argv) {
  constexpr double kMostGrowth = 1.3;
  corral::init(corral::Registry().trainable("train", train));
  const double idle_kib = usage().peak_kib;
  const Usage small = cost_of(1'000, idle_kib);
  const Usage large = cost_of(10'000, idle_kib);
  fmt::print("driver, for each trial   1,000 trials  10,000 trials  ratio (at most {})\n",
             kMostGrowth);
  fmt::print("  processor time         {:9.2f} ms  {:10.2f} ms  {:.2f}\n", small.seconds * 1e3,
             large.seconds * 1e3, large.seconds / small.seconds);
  fmt::print("  peak memory            {:8.2f} KiB  {:9.2f} KiB  {:.2f}\n", small.peak_kib,
             large.peak_kib, large.peak_kib / small.peak_kib);
  const bool flat = large.seconds <= kMostGrowth * small.seconds &&
                    large.peak_kib <= kMostGrowth * small.peak_kib;
  return !flat && argc > 1 && std::string_view(argv[1]) == "--check" ? 1 : 0;
}
