#include <atomic>
#include <latch>
#include <map>
#include <numeric>

#include "support/fixtures.h"
#include "trainers/data/prefetcher.h"
#include "trainers/data/sampler.h"

namespace corral::test {
namespace {

using namespace detail;

/// One epoch's indexes, step by step and rank by rank.
std::vector<std::int64_t> epoch_of(Sampler sampler, LoaderPosition position) {
  std::vector<std::int64_t> indexes;
  for (const std::int64_t epoch = position.epoch; position.epoch == epoch;
       position = sampler.after(position)) {
    for (sampler.rank = 0; sampler.rank < sampler.world_size; ++sampler.rank) {
      for (const Pick& pick : sampler.picks(position)) indexes.push_back(pick.index);
    }
  }
  return indexes;
}

TEST(Sampler, AnEpochIsAPermutationThatDependsOnSeedAndEpochAlone) {
  for (const std::int64_t size : {1, 2, 7, 64, 65, 1000, 4097}) {
    std::vector<std::int64_t> all(size);
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::int64_t> order = epoch_of({size}, {5, 3});
    std::ranges::sort(order);
    EXPECT_EQ(order, all);
  }
  const std::vector<std::int64_t> order = epoch_of({120, 12}, {5, 3});
  EXPECT_EQ(epoch_of({.size = 120, .batch_size = 3, .world_size = 4}, {5, 3}), order);
  EXPECT_NE(epoch_of({120, 12}, {5, 4}), order);
  EXPECT_NE(epoch_of({120, 12}, {6, 3}), order);
}

TEST(Sampler, AllOrdersAreAboutEquallyLikely) {
  constexpr int kEach = 200;
  std::map<std::vector<std::int64_t>, int> counts;
  for (int epoch = 0; epoch < 24 * kEach; ++epoch) ++counts[epoch_of({4, 4}, {1, epoch})];
  double chi_square = 0;
  for (const auto& entry : counts) chi_square += std::pow(entry.second - kEach, 2) / kEach;
  EXPECT_EQ(counts.size(), 24);
  EXPECT_LT(chi_square, 49.7) << "the 99.9th percentile, for 23 degrees of freedom";
}

TEST(Prefetcher, WorksAheadAndGivesEachKeyItsValueThroughJumps) {
  std::atomic<int> furthest = 0;
  Prefetcher<int, int> squares(
      8,
      [&](int key) {
        if (key == 16) furthest = key;
        return key * key;
      },
      [](int key) { return key + 1; });
  EXPECT_EQ(squares.take(0), 0);
  EXPECT_TRUE(eventually([&] { return furthest == 16; }));
  for (int jump = 0; jump < 1000; ++jump) {
    const int first = (jump * 37) % 101;
    for (int key = first; key <= first + (jump % 4); ++key) ASSERT_EQ(squares.take(key), key * key);
  }
}

TEST(Prefetcher, AJumpDoesNotWaitForWorkThatIsNoLongerWanted) {
  std::latch all_stuck(2);
  std::latch released(1);
  Prefetcher<int, int> prefetcher(
      2,
      [&](int key) {
        if (key == 1 || key == 2) {
          all_stuck.count_down();
          released.wait();
        }
        return key;
      },
      [](int key) { return key + 1; });
  prefetcher.take(0);
  all_stuck.wait();
  EXPECT_EQ(prefetcher.take(100), 100);
  released.count_down();
}

}  // namespace
}  // namespace corral::test
