#include "corral/trainers/torch/loader.h"

#include <numeric>
#include <vector>

#include <ATen/ops/from_blob.h>

#include "corral/runtime/error.h"
#include "corral/scheduler/search/random.h"
#include "corral/trainers/torch/idx.h"

namespace corral {
namespace {

template <class T>
at::Tensor tensor_owning(std::vector<T> values, at::IntArrayRef shape) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return at::from_blob(
      owner->data(), shape, [owner](void*) {},
      at::TensorOptions(c10::CppTypeToScalarType<T>::value));
}

/// Fisher-Yates, on a stream of its own: the order must not depend on what else drew numbers.
at::Tensor shuffled_indexes(std::int64_t count, detail::Random random) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t left = order.size(); left > 1; --left)
    std::swap(order[left - 1], order[random.index(left)]);
  return tensor_owning(std::move(order), {count});
}

}  // namespace

at::Tensor read_idx(const std::filesystem::path& path) {
  detail::IdxArray array = detail::read_idx_array(path);
  return tensor_owning(std::move(array.values), array.shape);
}

Loader::Loader(const Samples& data, const detail::LoaderOptions& options,
               std::shared_ptr<detail::LoaderPosition> position)
    : data_(data), options_(options), position_(std::move(position)) {
  if (samples_per_step() > data.size()) {
    throw InvalidInput(c10::str("loader: one step takes ", samples_per_step(), " samples (",
                                options.batch_size, " for each of ", options.world_size,
                                " ranks), and there are ", data.size(), "; lower the batch size"));
  }
  constexpr std::size_t kMostResidentBytes = std::size_t{1} << 30U;
  const c10::Device home = data.inputs.nbytes() + data.targets.nbytes() <= kMostResidentBytes
                               ? options.device
                               : data.inputs.device();
  data_ = {data.inputs.to(home), data.targets.to(home)};
}

Samples Loader::next() {
  leave_spent_epoch();  // A restored position may come from a smaller batch.
  const std::pair wanted(position_->seed, position_->epoch);
  if (!order_.defined() || ordered_for_ != wanted) {
    order_ =
        shuffled_indexes(data_.size(), detail::Random(position_->seed).branch(position_->epoch))
            .to(data_.inputs.device());
    ordered_for_ = wanted;
  }
  const at::Tensor own = order_.narrow(0, position_->offset + (options_.rank * options_.batch_size),
                                       options_.batch_size);
  position_->offset += samples_per_step();
  leave_spent_epoch();
  return {data_.inputs.index_select(0, own).to(options_.device),
          data_.targets.index_select(0, own).to(options_.device)};
}

void Loader::leave_spent_epoch() {
  if (position_->offset + samples_per_step() <= data_.size()) return;
  ++position_->epoch;
  position_->offset = 0;
}

}  // namespace corral
