#include "corral/torch/tensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "actors/rank.h"
#include "corral/this_actor.h"
#include "corral/torch/data.h"
#include "trainers/data/array_files.h"
#include "trainers/data/safetensors.h"
#include "trainers/torch/tensor_entries.h"

namespace corral {
namespace {

using Dtype = std::pair<at::ScalarType, std::string_view>;

/// The dtypes that can be stored, each with its name in safetensors.
constexpr std::array<Dtype, 16> kStoredDtypes{{
    {at::kBool, "BOOL"},
    {at::kByte, "U8"},
    {at::kChar, "I8"},
    {at::kShort, "I16"},
    {at::kUInt16, "U16"},
    {at::kInt, "I32"},
    {at::kUInt32, "U32"},
    {at::kLong, "I64"},
    {at::kUInt64, "U64"},
    {at::kHalf, "F16"},
    {at::kBFloat16, "BF16"},
    {at::kFloat, "F32"},
    {at::kDouble, "F64"},
    {at::kComplexFloat, "C64"},
    {at::kFloat8_e4m3fn, "F8_E4M3"},
    {at::kFloat8_e5m2, "F8_E5M2"},
}};

void require_dense(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_quantized() || tensor.is_nested()) {
    throw InvalidInput(
        "only dense tensors can be sent or saved; convert a sparse, nested or quantised one first");
  }
}

at::Tensor view_of(std::span<const std::byte> bytes, const std::vector<std::int64_t>& shape,
                   at::ScalarType dtype, std::shared_ptr<const void> owner) {
  auto expected_bytes = static_cast<double>(c10::elementSize(dtype));
  for (const std::int64_t extent : shape) expected_bytes *= static_cast<double>(extent);
  if (expected_bytes != static_cast<double>(bytes.size()))
    throw DecodeError("a tensor's bytes do not match its shape");
  if (bytes.empty()) return at::empty(shape, at::TensorOptions(dtype));
  return at::from_blob(
      const_cast<std::byte*>(bytes.data()), shape, [owner = std::move(owner)](void*) {},
      at::TensorOptions(dtype));
}

/// Where a tensor was when it was saved: a CUDA ordinal, or kOnHost. Nothing if the process had no
/// GPU.
using Place = std::optional<int>;
constexpr int kOnHost = -1;

Place place_of(const at::Tensor& tensor) {
  if (tensor.is_cuda()) return tensor.get_device();
  return detail::is_rank() && this_actor::device() ? Place(kOnHost) : std::nullopt;
}

/// Checkpoints of early versions do not record the place.
Place saved_place(const Reader& reader) {
  return reader.size() > 3 ? reader[3].read<Place>() : std::nullopt;
}

/// The device to restore a tensor to. A trial's only rank may use all of its GPUs, and so gets the
/// saved ordinal. Any other rank gets its own GPU.
c10::Device device_for(Place place) {
  const std::optional<int> own = this_actor::device();
  if (!own || place.value_or(kOnHost) == kOnHost) return c10::kCPU;
  const int gpus = static_cast<int>(this_actor::gpus().size());
  const int ordinal = this_actor::group_size() == 1 ? place.value_or(0) % gpus : *own;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(ordinal)};
}

at::Tensor tensor_of(detail::HostArray array) {
  const auto bytes = std::make_shared<const std::vector<std::byte>>(std::move(array.bytes));
  const at::ScalarType dtype = std::ranges::find(kStoredDtypes, array.dtype, &Dtype::second)->first;
  if (!array.column_major) return view_of(*bytes, array.shape, dtype, bytes);
  std::ranges::reverse(array.shape);
  std::vector<std::int64_t> reversed(array.shape.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return view_of(*bytes, array.shape, dtype, bytes).permute(reversed).contiguous();
}

}  // namespace

at::Tensor read_idx(const std::filesystem::path& path) {
  return tensor_of(detail::read_idx_array(path));
}

at::Tensor read_npy(const std::filesystem::path& path) {
  return tensor_of(detail::read_npy_array(path));
}

Samples read_cifar10(const std::vector<std::filesystem::path>& paths) {
  detail::Cifar10Arrays arrays = detail::read_cifar10_arrays(paths);
  return {tensor_of(std::move(arrays.images)), tensor_of(std::move(arrays.labels)).to(at::kLong)};
}

void Codec<at::Tensor>::write(Writer& writer, const at::Tensor& tensor) {
  if (!tensor.defined()) {
    writer.nil();
    return;
  }
  require_dense(tensor);
  writer.begin_array(4);
  writer.write(tensor.scalar_type());
  writer.write(tensor.sizes().vec());
  writer.blob(tensor.nbytes(),
              [&](std::span<std::byte> bytes) { detail::copy_out(tensor, bytes); });
  writer.write(place_of(tensor));
}

at::Tensor Codec<at::Tensor>::read(const Reader& reader) {
  if (reader.is_nil()) return {};
  const std::int64_t dtype = reader[0].integer();
  if (dtype < 0 || dtype >= static_cast<std::int64_t>(at::ScalarType::Undefined))
    throw DecodeError("a tensor has an unknown dtype");
  const SharedBytes bytes = reader[2].shared_blob();
  const at::Tensor tensor = view_of(bytes.span(), reader[1].read<std::vector<std::int64_t>>(),
                                    static_cast<at::ScalarType>(dtype), bytes.owner());
  return reader.is_checkpoint() ? tensor.to(device_for(saved_place(reader))) : tensor;
}

void Codec<at::Tensor>::restore(const Reader& reader, at::Tensor& tracked) {
  at::Tensor restored = read(reader);
  const bool both_defined = restored.defined() && tracked.defined();
  if (both_defined && !saved_place(reader)) restored = restored.to(tracked.device());
  if (both_defined && tracked.requires_grad() && tracked.is_leaf()) {
    tracked.set_data(restored);
  } else {
    tracked = std::move(restored);
  }
}

namespace detail {

void put_tensors(Checkpoint& checkpoint, const std::string& name, const NamedTensors& tensors,
                 Scope scope) {
  // Widest elements first, which keeps every tensor aligned though the format allows no gaps.
  std::vector<const NamedTensors::value_type*> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto* entry) { return entry->second.element_size(); });

  const auto to_save = std::make_shared<TensorsToSave>();
  TensorIndex index;
  std::size_t end = 0;
  for (const auto* entry : order) {
    const auto& [key, tensor] = *entry;
    require_dense(tensor);
    const auto* dtype = std::ranges::find(kStoredDtypes, tensor.scalar_type(), &Dtype::first);
    if (dtype == kStoredDtypes.end()) {
      throw InvalidInput(c10::str("cannot save tensor '", key, "' of '", name,
                                  "': safetensors has no type ", tensor.scalar_type()));
    }
    index[key] = {std::string(dtype->second), tensor.sizes().vec(), end, tensor.nbytes()};
    to_save->add(tensor, end);
    end += tensor.nbytes();
  }
  const std::string header = format_safetensors_header(index);
  PendingEntry entry{.size_bytes = header.size() + end,
                     .fill =
                         [header, to_save](std::span<std::byte> file) {
                           std::memcpy(file.data(), header.data(), header.size());
                           to_save->write(file.subspan(header.size()));
                         },
                     .gpu_bytes = to_save->gpu_bytes()};
  if (to_save->can_snapshot()) entry.snapshot = [to_save] { to_save->snapshot(); };
  RawCheckpoint::put(checkpoint, name + ".safetensors", scope, std::move(entry));
}

NamedTensors get_tensors(const Checkpoint& checkpoint, const std::string& name) {
  const SafetensorsFile file =
      parse_safetensors(RawCheckpoint::get(checkpoint, name + ".safetensors").span());
  NamedTensors tensors;
  for (const auto& [key, stored] : file.index) {
    const auto* dtype = std::ranges::find(kStoredDtypes, stored.dtype, &Dtype::second);
    if (dtype == kStoredDtypes.end())
      throw Error(c10::str("tensor '", key, "' has the unknown type ", stored.dtype));
    tensors[key] = view_of(file.data.subspan(stored.offset, stored.size_bytes), stored.shape,
                           dtype->first, nullptr);
  }
  return tensors;
}

void load_tensors(const Checkpoint& checkpoint, const std::string& name,
                  const NamedTensors& targets, Restorer restorer) {
  constexpr const char* kRemedy =
      "; under PBT, a parameter that shapes the model must be a constant";
  NamedTensors saved = get_tensors(checkpoint, name);
  for (const auto& [key, target] : targets) {
    const auto source = saved.extract(key);
    if (!source)
      throw Error(c10::str("the checkpoint of '", name, "' has no tensor '", key, "'", kRemedy));
    if (source.mapped().sizes() != target.sizes()) {
      throw Error(c10::str("tensor '", key, "' of '", name, "' is ", target.sizes(), ", but ",
                           source.mapped().sizes(), " in the checkpoint", kRemedy));
    }
    restorer.fill(target, source.mapped());
  }
  if (!saved.empty())
    throw Error(c10::str("'", name, "' has no tensor '", saved.begin()->first,
                         "', and its checkpoint does", kRemedy));
}

}  // namespace detail
}  // namespace corral
