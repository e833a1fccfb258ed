#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace corral {

/// How a T travels. Specialise it with
///
///     static void write(Writer& writer, const T& value);
///     static T read(const Reader& reader);
///
/// `write` produces exactly one value. It runs twice for a large one, first to measure it.
template <class T>
struct Codec {
  static_assert(!std::is_same_v<T, T>,
                "corral cannot send this type: use an owning standard type or a plain struct, or "
                "specialise corral::Codec for it");
};

namespace detail {

/// Something that an encoded value names and that must stay alive while the value is in flight.
class Attachment {
 public:
  virtual ~Attachment() = default;
};

using Attachments = std::vector<std::shared_ptr<Attachment>>;

inline constexpr std::size_t kBlobAlignment = 64;

/// Where a Writer's bytes go. Past its capacity it only counts them.
class Sink {
 public:
  /// Collects up to `capacity` bytes in a string.
  explicit Sink(std::size_t capacity = std::numeric_limits<std::size_t>::max())
      : capacity_(capacity) {}
  explicit Sink(std::span<std::byte> target) : capacity_(target.size()), target_(target.data()) {}

  /// The place for the next `count` bytes, or null once the capacity is exceeded.
  std::byte* extend(std::size_t count);
  void write(const char* bytes, std::size_t count);

  std::size_t size() const { return size_; }
  bool overflowed() const { return size_ > capacity_; }
  std::string take_bytes() { return std::move(collected_); }
  Attachments& attachments() { return attachments_; }

 private:
  std::size_t capacity_;
  std::size_t size_ = 0;
  std::byte* target_ = nullptr;
  std::string collected_;
  Attachments attachments_;
};

}  // namespace detail

/// Produces MessagePack. A Codec needs only `write`; the rest is what the built-in ones stand on.
class Writer {
 public:
  explicit Writer(detail::Sink& sink) : sink_(&sink) {}

  template <class T>
  void write(const T& value) {
    Codec<T>::write(*this, value);
  }

  /// Writes one array that holds all of `values`.
  template <class... Ts>
  void write_array(const Ts&... values) {
    begin_array(sizeof...(Ts));
    (write(values), ...);
  }

  void nil();
  void boolean(bool flag);
  void integer(std::int64_t number);
  void unsigned_integer(std::uint64_t number);
  void floating(double number);
  void text(std::string_view text);

  /// The next `count` values written are its items.
  void begin_array(std::size_t count);

  /// Raw bytes, under 4 GiB, aligned for any type. `fill` is not called while measuring.
  void blob(std::size_t size_bytes, const std::function<void(std::span<std::byte>)>& fill);
  void blob(std::span<const std::byte> bytes);

  void attach(std::shared_ptr<detail::Attachment> attachment);

 private:
  detail::Sink* sink_;
};

}  // namespace corral
