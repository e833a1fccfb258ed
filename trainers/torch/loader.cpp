#include "corral/torch/loader.h"

#include "runtime/error.h"
#include "trainers/data/prefetcher.h"
#include "trainers/torch/batch_maker.h"

namespace corral {
namespace {

using namespace detail;

void check_range(const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    throw InvalidInput(
        c10::str("loader: ", name, " is ", value, "; it must be from ", least, " to ", most));
  }
}

std::int64_t checked_size(const LoaderData& data, const LoaderOptions& options) {
  if (const auto* samples = std::get_if<Samples>(&data)) {
    if (samples->inputs.dim() == 0 || samples->targets.dim() == 0 || !samples->inputs.defined() ||
        !samples->targets.defined() || samples->targets.size(0) != samples->size()) {
      throw InvalidInput(c10::str("loader: the inputs are ", samples->inputs.sizes(),
                                  " and the targets ", samples->targets.sizes(),
                                  "; both need a row for each sample"));
    }
    return samples->size();
  }
  const auto& dataset = std::get<std::shared_ptr<const Dataset>>(data);
  if (!dataset) throw InvalidInput("loader: the data set is a null pointer");
  if (options.on_device.value_or(false))
    throw InvalidInput("loader: only Samples can be kept on the device, and not a Dataset");
  return dataset->size();
}

}  // namespace

struct Loader::State {
  Sampler sampler;
  std::shared_ptr<LoaderPosition> position;
  std::unique_ptr<BatchMaker> maker;
  std::unique_ptr<Prefetcher<LoaderPosition, Prepared>> prefetcher;

  /// The position of the next batch. One restored from a run with smaller batches may have no whole
  /// step left in its epoch.
  LoaderPosition settled() const {
    return sampler.steps_per_epoch() == 0 ? *position : sampler.settled(*position);
  }

  Samples next() const {
    const LoaderPosition at = settled();
    *position = sampler.after(at);
    return maker->deliver(prefetcher->take(at));
  }
};

Loader::Loader(const LoaderData& data, const LoaderOptions& options, Sampler sampler,
               c10::Device device, std::shared_ptr<LoaderPosition> position) {
  std::optional<Images> images = options.images;
  if (images && !sampler.training) images = {.mean = images->mean, .std = images->std};
  sampler.size = checked_size(data, options);
  sampler.batch_size = options.batch_size;
  sampler.pad = images ? images->pad : 0;
  sampler.flip = images && images->flip;
  check_range("batch_size", options.batch_size, 1, std::int64_t{1} << 40U);
  check_range("workers", options.workers, 0, 256);
  check_range("pad", sampler.pad, 0, 4096);
  if (sampler.training && sampler.steps_per_epoch() < 1) {
    throw InvalidInput(c10::str("loader: one step takes ", options.batch_size,
                                " samples for each of ", sampler.world_size,
                                " ranks, and there are ", sampler.size, "; lower the batch size"));
  }

  state_ = std::make_shared<State>(State{sampler, std::move(position)});
  const auto* samples = std::get_if<Samples>(&data);
  const bool on_device =
      samples != nullptr && options.on_device.value_or(fits_on(device, *samples));
  state_->maker =
      on_device ? make_on_device(*samples, images, device)
                : make_on_host(samples ? dataset_of(*samples) : std::get<1>(data), images, device);
  state_->prefetcher = std::make_unique<Prefetcher<LoaderPosition, Prepared>>(
      on_device || sampler.steps_per_epoch() == 0 ? 0 : options.workers,
      [sampler, &maker = *state_->maker](const auto& at) {
        return maker.prepare(sampler.picks(at));
      },
      [sampler](const auto& at) { return sampler.after(at); });
}

Samples Loader::next() {
  if (steps_per_epoch() == 0)
    throw InvalidInput(
        "this rank's share has no samples, so there is no next(); loop over epoch()");
  return state_->next();
}

std::int64_t Loader::epochs_done() const { return state_->settled().epoch; }

std::int64_t Loader::steps_per_epoch() const { return state_->sampler.steps_per_epoch(); }

Loader::Epoch::Epoch(std::shared_ptr<State> state)
    : state_(std::move(state)), number_(state_->settled().epoch) {}

Loader::Epoch::~Epoch() {
  LoaderPosition& position = *state_->position;
  if (position.epoch == number_) position = {position.seed, number_ + 1};
}

Loader::Epoch::Iterator Loader::Epoch::begin() {
  advance();
  return {this};
}

void Loader::Epoch::advance() {
  batch_ = {};
  if (state_->sampler.steps_per_epoch() > 0 && state_->settled().epoch == number_)
    batch_ = state_->next();
}

}  // namespace corral
