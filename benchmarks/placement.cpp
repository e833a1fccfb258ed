// Times one placement decision on an idle node, which is the hardest case, for every group size.
// With --check it exits 1 if the slowest size misses its limit.

#include <algorithm>
#include <string_view>
#include <vector>

#include <fmt/core.h>

#include "runtime/clock.h"
#include "runtime/random.h"
#include "scheduler/placement/allocator.h"

namespace {

using namespace corral::detail;

/// Irregular links, so that few partitions tie.
Topology scrambled(Topology node) {
  Random random(1);
  for (std::size_t from = 0; from < node.gpus.size(); ++from) {
    for (std::size_t to = 0; to < from; ++to) {
      node.links[from][to] =
          node.links[to][from] = {static_cast<int>(random.index(3)), PciPath::sys};
    }
  }
  return node;
}

double median_ms(const Topology& node, const corral::Resources& request) {
  Allocator allocator(Nodes{node});
  std::vector<double> times_ms(31);
  for (double& time_ms : times_ms) {
    const TimePoint start = Clock::now();
    allocator.submit(1, request);
    std::vector<Allocator::Decision> decisions = allocator.decide();
    time_ms = Seconds(Clock::now() - start).count() * 1e3;
    allocator.release(std::get<Lease>(std::move(decisions.at(0).outcome)));
  }
  std::ranges::sort(times_ms);
  return times_ms[times_ms.size() / 2];
}

bool within_limit(std::string_view links, const Topology& node, double limit_ms) {
  std::pair<double, int> slowest;
  for (int gpus = 1; gpus <= std::ssize(node.gpus); ++gpus)
    slowest = std::max(slowest, {median_ms(node, {.gpus = gpus}), gpus});
  fmt::print("{:<5} {:<10} {:>8.3f} {:>12.3f} {:>8} {:>9}\n", node.gpus.size(), links,
             median_ms(node, {.gpus = 2}), slowest.first, slowest.second, limit_ms);
  return slowest.first < limit_ms;
}

}  // namespace

int main(int argc, char** argv) {
  fmt::print(
      "Placement, median of 31 decisions\nGPUs  links      pairs ms   slowest ms  at size  limit "
      "ms\n");
  int misses = 0;
  for (const auto& [gpus, limit_ms] : {std::pair(8, 1.0), std::pair(16, 10.0)}) {
    misses += within_limit("uniform", simulated_node(gpus), limit_ms) ? 0 : 1;
    misses += within_limit("irregular", scrambled(simulated_node(gpus)), limit_ms) ? 0 : 1;
  }
  return argc > 1 && std::string_view(argv[1]) == "--check" && misses > 0 ? 1 : 0;
}
