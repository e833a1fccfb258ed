#include "trainers/torch/data_parallel.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/Event.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/variable.h>

#include "runtime/error.h"

namespace corral::detail {
namespace {

/// Fires once in a backward pass, after the gradient has been accumulated.
class GradientHook final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::function<void()> callback) : callback_(std::move(callback)) {}
  void operator()(const at::Tensor& /*parameter*/) override { callback_(); }

 private:
  std::function<void()> callback_;
};

/// Shares `flat`'s memory without being a view of it, because zero_grad() refuses views.
at::Tensor alias_in(const at::Tensor& flat, std::int64_t offset, const at::Tensor& like) {
  const at::IntArrayRef strides =
      like.is_non_overlapping_and_dense() ? like.strides() : at::IntArrayRef();
  return at::empty({0}, flat.options()).set_(flat.storage(), offset, like.sizes(), strides);
}

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

}  // namespace

DataParallel::DataParallel(const std::vector<at::Tensor>& parameters,
                           std::vector<at::Tensor> buffers, Collective& collective,
                           std::size_t first_bucket_bytes)
    : collective_(collective), buffers_(std::move(buffers)) {
  const c10::NoGradGuard no_grad;
  std::set<const c10::TensorImpl*> seen;  // A shared parameter is listed once for each use.
  std::vector<at::Tensor> gathered;
  std::size_t gathered_bytes = 0;
  // Gradients come roughly in the reverse of the order of declaration.
  for (const at::Tensor& parameter : std::views::reverse(parameters)) {
    if (!seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    const at::Tensor values = parameter.detach().contiguous();
    collective_.broadcast(values);
    collective_.wait();
    parameter.copy_(values);
    if (!parameter.requires_grad()) {
      frozen_.push_back(parameter);
      continue;
    }
    const bool full = gathered_bytes >= first_bucket_bytes
                                            << std::min<std::size_t>(buckets_.size(), 5);
    if (!gathered.empty() && (full || gathered[0].dtype() != parameter.dtype())) {
      add_bucket(std::exchange(gathered, {}));
      gathered_bytes = 0;
    }
    gathered.push_back(parameter);
    gathered_bytes += parameter.nbytes();
  }
  if (!gathered.empty()) add_bucket(gathered);
  broadcast_buffers();

  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    for (std::size_t slot = 0; slot < buckets_[bucket].slots.size(); ++slot) {
      torch::autograd::impl::set_post_acc_grad_hooks(
          buckets_[bucket].slots[slot].parameter,
          std::make_unique<GradientHook>([this, bucket, slot] { on_gradient(bucket, slot); }));
    }
  }
}

DataParallel::~DataParallel() {
  for (const Bucket& bucket : buckets_) {
    for (const Slot& slot : bucket.slots)
      torch::autograd::impl::set_post_acc_grad_hooks(slot.parameter, nullptr);
  }
}

bool DataParallel::set_syncing(bool syncing) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(syncing_, syncing);
}

void DataParallel::add_bucket(const std::vector<at::Tensor>& parameters) {
  std::int64_t elements = 0;
  for (const at::Tensor& parameter : parameters) elements += parameter.numel();
  Bucket& bucket = buckets_.emplace_back();
  bucket.flat = collective_.make_bucket(elements, parameters[0].options()).zero_();
  std::int64_t offset = 0;
  for (const at::Tensor& parameter : parameters) {
    bucket.slots.push_back({parameter, alias_in(bucket.flat, offset, parameter)});
    offset += parameter.numel();
  }
}

void DataParallel::on_gradient(std::size_t bucket, std::size_t slot) {
  const std::scoped_lock lock(mutex_);
  if (!syncing_) return;
  const int pass = torch::autograd::get_current_graph_task_id();
  if (!pass_) {
    pass_ = pass;
    torch::autograd::Engine::get_default_engine().queue_callback([this] { finish_pass(); });
  } else if (pass_ != pass) {
    throw Error(
        "a backward pass began before the last one had finished its exchange, so the ranks no "
        "longer agree; do not nest passes, or go on after one has thrown");
  }
  // Autograd calls on the stream that made the gradient, which need not be the same for all.
  Bucket& own = buckets_[bucket];
  if (own.flat.is_cuda()) {
    own.streams.insert(current_stream(own.flat.device()));
  } else {
    // A GPU moves a whole bucket in one launch. A CPU does better while the gradient is in cache.
    move_into_bucket({&own.slots[slot], 1}, /*crosses_streams=*/false);
  }
  if (!std::exchange(own.slots[slot].ready, true)) ++own.ready;
  // Buckets are sent in index order, since ranks may produce gradients in different orders.
  while (earlier_ == nullptr && sent_ < buckets_.size() &&
         buckets_[sent_].ready == buckets_[sent_].slots.size())
    send(buckets_[sent_++]);
}

void DataParallel::move_into_bucket(std::span<const Slot> slots, bool crosses_streams) {
  const c10::NoGradGuard no_grad;
  std::vector<at::Tensor> missing;
  std::vector<at::Tensor> targets;
  std::vector<at::Tensor> sources;
  for (const Slot& slot : slots) {
    at::Tensor& gradient = slot.parameter.mutable_grad();
    if (!gradient.defined()) {
      missing.push_back(slot.gradient);
    } else if (!gradient.is_same(slot.gradient)) {
      // zero_grad() dropped ours, and autograd made a new one.
      const at::Tensor made = std::exchange(gradient, slot.gradient);
      targets.push_back(slot.gradient);
      sources.push_back(made.is_sparse() ? made.to_dense() : made);
      if (crosses_streams) sources.back().record_stream(current_stream(made.device()));
    }
  }
  if (!missing.empty()) at::_foreach_zero_(missing);
  if (!targets.empty()) at::_foreach_copy_(targets, sources);
}

void DataParallel::send(Bucket& bucket) {
  // The exchange waits for the current stream, so that must wait for the others first.
  bool crosses_streams = false;
  for (const c10::Stream other : std::exchange(bucket.streams, {})) {
    const c10::Stream current = current_stream(other.device());
    if (other == current) continue;
    crosses_streams = true;
    c10::Event written(other.device_type());
    written.record(other);
    written.block(current);
  }
  move_into_bucket(bucket.slots, crosses_streams);
  // The mean of complex numbers is that of their two parts.
  collective_.average(bucket.flat.is_complex() ? at::view_as_real(bucket.flat) : bucket.flat);
}

void DataParallel::finish_pass() {
  if (earlier_ != nullptr) earlier_->finish_pass();
  const std::scoped_lock lock(mutex_);
  if (!pass_) return;
  const c10::NoGradGuard no_grad;
  while (sent_ < buckets_.size()) send(buckets_[sent_++]);
  broadcast_buffers();
  adopt_gradients_of_others();
  for (Bucket& bucket : buckets_) {
    for (Slot& slot : bucket.slots) slot.ready = false;
    bucket.ready = 0;
  }
  sent_ = 0;
  pass_.reset();
  if (std::ranges::any_of(frozen_,
                          [](const at::Tensor& parameter) { return parameter.requires_grad(); })) {
    throw InvalidInput(
        "a parameter that was frozen at track() now requires a gradient, which ranks would not "
        "exchange; freeze it after track() instead");
  }
}

/// Gives this rank the gradients of parameters that only other ranks used. A parameter that no rank
/// used keeps no gradient, so that optimizers skip it. The ranks count each parameter's users on
/// the host, where reading the count does not wait for the GPU.
void DataParallel::adopt_gradients_of_others() {
  std::vector<float> uses;
  for (const Bucket& bucket : buckets_) {
    for (const Slot& slot : bucket.slots) uses.push_back(slot.parameter.grad().defined() ? 1 : 0);
  }
  // Most models use the same parameters in every pass, and then one barrier is enough.
  if (collective_.any_on_host(uses != own_uses_)) {
    users_ = own_uses_ = std::move(uses);
    collective_.sum_on_host(users_);
  }
  auto count = users_.begin();
  for (const Bucket& bucket : buckets_) {
    for (const Slot& slot : bucket.slots) {
      if (*count++ > 0) slot.parameter.mutable_grad() = slot.gradient;
    }
  }
}

/// Copies rank 0's buffers to all ranks, and waits for every exchange sent so far.
void DataParallel::broadcast_buffers() {
  struct Packed {
    std::vector<at::Tensor> buffers;
    std::vector<at::Tensor> copies;  ///< Parts of one flat tensor.
    std::int64_t elements = 0;
  };
  std::map<at::ScalarType, Packed> by_type;
  for (const at::Tensor& buffer : buffers_) {
    Packed& packed = by_type[buffer.scalar_type()];
    // variable_data() leaves the version alone: a retained graph may have saved this buffer.
    packed.buffers.push_back(buffer.variable_data());
    packed.elements += buffer.numel();
  }
  for (auto& [type, packed] : by_type) {
    const at::Tensor flat = at::empty({packed.elements}, packed.buffers[0].options());
    std::int64_t offset = 0;
    for (const at::Tensor& buffer : packed.buffers)
      packed.copies.push_back(
          alias_in(flat, std::exchange(offset, offset + buffer.numel()), buffer));
    if (collective_.is_root()) at::_foreach_copy_(packed.copies, packed.buffers);
    collective_.broadcast(flat);
  }
  collective_.wait();
  if (collective_.is_root()) return;
  for (const auto& [type, packed] : by_type) at::_foreach_copy_(packed.buffers, packed.copies);
}

}  // namespace corral::detail
