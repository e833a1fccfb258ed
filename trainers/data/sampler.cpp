#include "trainers/data/sampler.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/random.h"

namespace corral::detail {
namespace {

/// Where a random permutation of [0, size) sends `place`. A Feistel network permutes the next even
/// power of two, and is applied until the result is in range (Black and Rogaway 2002).
std::int64_t permuted(std::int64_t place, std::int64_t size, const Random& keys) {
  constexpr std::uint64_t kRounds = 8;
  constexpr unsigned kLeastHalfBits = 3;  // Narrower networks favour some orders.
  const auto bits = static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(size - 1)));
  const unsigned half = std::max((bits + 1) / 2, kLeastHalfBits);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto value = static_cast<std::uint64_t>(place);
  do {
    std::uint64_t high = value >> half;
    std::uint64_t low = value & mask;
    for (std::uint64_t round = 0; round < kRounds; ++round)
      high = std::exchange(low, high ^ (keys.branch((low * kRounds) + round).next() & mask));
    value = (high << half) | low;
  } while (std::cmp_greater_equal(value, size));
  return static_cast<std::int64_t>(value);
}

std::int64_t start_of_run(const Sampler& sampler, int rank) {
  return sampler.size * rank / sampler.world_size;
}

std::int64_t run_length(const Sampler& sampler) {
  return start_of_run(sampler, sampler.rank + 1) - start_of_run(sampler, sampler.rank);
}

std::int64_t stride(const Sampler& sampler) {
  return sampler.batch_size * (sampler.training ? sampler.world_size : 1);
}

}  // namespace

std::int64_t Sampler::steps_per_epoch() const {
  return training ? size / stride(*this) : (run_length(*this) + batch_size - 1) / batch_size;
}

LoaderPosition Sampler::settled(LoaderPosition position) const {
  const bool has_step =
      training ? position.offset + stride(*this) <= size : position.offset < run_length(*this);
  return has_step ? position : LoaderPosition{position.seed, position.epoch + 1};
}

LoaderPosition Sampler::after(LoaderPosition position) const {
  position.offset += stride(*this);
  return settled(position);
}

std::vector<Pick> Sampler::picks(const LoaderPosition& position) const {
  std::vector<Pick> picks;
  if (!training) {
    const std::int64_t last = std::min(position.offset + batch_size, run_length(*this));
    for (std::int64_t place = position.offset; place < last; ++place)
      picks.push_back({start_of_run(*this, rank) + place});
    return picks;
  }
  const Random epoch = Random(position.seed).branch(position.epoch);
  const Random order = epoch.branch("order");
  const Random changes = epoch.branch("changes");
  const std::int64_t first = position.offset + (rank * batch_size);
  for (std::int64_t place = first; place < first + batch_size; ++place) {
    Random random = changes.branch(place);
    const auto shift = [&] { return static_cast<std::int64_t>(random.index((2 * pad) + 1)) - pad; };
    picks.push_back({permuted(place, size, order), shift(), shift(),
                     static_cast<std::int64_t>(random.index(flip ? 2 : 1))});
  }
  return picks;
}

}  // namespace corral::detail
