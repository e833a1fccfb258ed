#include "corral/trial.h"

#include <array>

#include "trainers/attempt.h"

namespace corral {

int Trial::id() const { return attempt_.spec().trial; }

const Config& Trial::config() const { return attempt_.spec().start.config; }

int Trial::rank() const { return attempt_.collective().rank(); }

int Trial::world_size() const { return attempt_.collective().size(); }

std::optional<int> Trial::device() const { return attempt_.device(); }

std::int64_t Trial::iteration() const { return attempt_.iteration(); }

std::uint64_t Trial::seed() const { return attempt_.spec().seed; }

const std::filesystem::path& Trial::folder() const { return attempt_.folder(); }

void Trial::track(std::function<void(Checkpoint&)> save,
                  std::function<void(const Checkpoint&)> load) {
  attempt_.track({std::move(save), std::move(load)});
}

double Trial::mean(double total, double count) {
  std::array sums{total, count};
  attempt_.collective().sum(sums);
  return sums[0] / sums[1];
}

detail::Ref Trial::shared_buffer(const std::string& name,
                                 const std::function<detail::Ref(detail::Endpoint&)>& pack) {
  return attempt_.shared(name, pack);
}

bool Trial::stop_requested() { return attempt_.stop_requested(); }

void Trial::report(const Metrics& metrics) { attempt_.report(metrics, /*last=*/false); }

void Trial::finish(const Metrics& metrics) { attempt_.report(metrics, /*last=*/true); }

}  // namespace corral
