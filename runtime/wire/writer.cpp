#include "corral/writer.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <msgpack/pack.hpp>
#include <thread>

#include "runtime/error.h"
#include "runtime/text.h"

namespace corral {
namespace {

using Packer = msgpack::packer<detail::Sink>;

std::uint32_t checked_length(std::size_t length) {
  if (length > std::numeric_limits<std::uint32_t>::max()) {
    throw InvalidInput("cannot send a single string, array or tensor of " +
                       detail::format_bytes(length) + "; split it into pieces under 4 GiB");
  }
  return static_cast<std::uint32_t>(length);
}

std::size_t bin_header_bytes(std::uint32_t length) {
  detail::Sink counter(0);
  Packer(counter).pack_bin(length);
  return counter.size();
}

/// One core cannot use all of the memory's bandwidth.
void copy_in_parallel(std::span<const std::byte> from, std::byte* to) {
  constexpr std::size_t kLeastShareBytes = std::size_t{8} << 20U;
  constexpr std::size_t kMostThreads = 4;
  if (from.size() < 2 * kLeastShareBytes) {
    std::memcpy(to, from.data(), from.size());
    return;
  }
  cpu_set_t cpus{};
  ::sched_getaffinity(0, sizeof cpus, &cpus);
  const std::size_t threads = std::min(
      {from.size() / kLeastShareBytes, kMostThreads, static_cast<std::size_t>(CPU_COUNT(&cpus))});
  std::vector<std::jthread> helpers;
  for (std::size_t left = threads; left > 1; --left) {
    const std::size_t share = from.size() / left;
    helpers.emplace_back([=] { std::memcpy(to, from.data(), share); });
    from = from.subspan(share);
    to += share;
  }
  std::memcpy(to, from.data(), from.size());
}

}  // namespace

std::byte* detail::Sink::extend(std::size_t count) {
  const std::size_t offset = std::exchange(size_, size_ + count);
  if (overflowed()) return nullptr;
  if (target_ != nullptr) return target_ + offset;
  collected_.resize(size_);
  return reinterpret_cast<std::byte*>(collected_.data()) + offset;
}

void detail::Sink::write(const char* bytes, std::size_t count) {
  if (count == 0) return;
  // Most of a small message is single bytes, for which resizing and copying are two slow calls.
  if (count == 1 && target_ == nullptr && size_ < capacity_) {
    ++size_;
    collected_.push_back(*bytes);
  } else if (std::byte* place = extend(count)) {
    std::memcpy(place, bytes, count);
  }
}

void Writer::nil() { Packer(*sink_).pack_nil(); }

void Writer::boolean(bool flag) {
  if (flag) {
    Packer(*sink_).pack_true();
  } else {
    Packer(*sink_).pack_false();
  }
}

void Writer::integer(std::int64_t number) { Packer(*sink_).pack_int64(number); }

void Writer::unsigned_integer(std::uint64_t number) { Packer(*sink_).pack_uint64(number); }

void Writer::floating(double number) {
  // msgpack-cxx's pack_double turns whole numbers into integers, which loses the sign of zero.
  constexpr std::byte kFloat64{0xcb};
  auto bytes = std::bit_cast<std::array<std::byte, sizeof number>>(number);
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(bytes);
  if (std::byte* place = sink_->extend(1 + bytes.size())) {
    *place = kFloat64;
    std::ranges::copy(bytes, place + 1);
  }
}

void Writer::text(std::string_view text) {
  Packer(*sink_).pack_str(checked_length(text.size()));
  sink_->write(text.data(), text.size());
}

void Writer::begin_array(std::size_t count) { Packer(*sink_).pack_array(checked_length(count)); }

void Writer::blob(std::size_t size_bytes, const std::function<void(std::span<std::byte>)>& fill) {
  // A blob is [padding, bytes]. The padding aligns the bytes, so that readers can view them in
  // place.
  constexpr std::array<char, detail::kBlobAlignment> kZeros{};
  const std::uint32_t length = checked_length(size_bytes);
  begin_array(2);
  const std::size_t unpadded = sink_->size() + bin_header_bytes(0) + bin_header_bytes(length);
  const auto padding = static_cast<std::uint32_t>(-unpadded % detail::kBlobAlignment);
  Packer(*sink_).pack_bin(padding).pack_bin_body(kZeros.data(), padding).pack_bin(length);
  std::byte* place = sink_->extend(size_bytes);
  if (place != nullptr && size_bytes > 0) fill({place, size_bytes});
}

void Writer::blob(std::span<const std::byte> bytes) {
  blob(bytes.size(),
       [bytes](std::span<std::byte> place) { copy_in_parallel(bytes, place.data()); });
}

void Writer::attach(std::shared_ptr<detail::Attachment> attachment) {
  unsigned_integer(sink_->attachments().size());
  sink_->attachments().push_back(std::move(attachment));
}

}  // namespace corral
